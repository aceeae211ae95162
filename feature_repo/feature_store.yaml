# data/prepared links to the release that is served or being trained. Both stores find their files beside its registry.
project: shortlist
provider: shortlist.feature_repo.stores.provider.BulkProvider
registry:
  path: ../data/prepared/features/registry.db
  registry_store_type: shortlist.feature_repo.stores.registry.AtomicRegistryStore
  cache_ttl_seconds: 1  # so that an open FeatureStore follows a promotion or a rollback
offline_store:
  type: shortlist.feature_repo.stores.offline.AsofOfflineStore
online_store:  # SQLite, or Redis if shortlist.toml sets store.redis_url
  type: shortlist.feature_repo.stores.online.ReleaseOnlineStore
materialization:
  pull_latest_features: true  # otherwise Feast bypasses the offline store's own query
  online_write_batch_size: 20000
entity_key_serialization_version: 3
