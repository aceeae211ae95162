"""Offline jobs: ingest, split, replay, train, evaluate, batch."""

import os

# LightGBM's threads spin while they wait for each other. On cores shared with a server, that is twenty times slower.
# Falling asleep at once costs a third on a small log, so they spin for a moment.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("GOMP_SPINCOUNT", "10000")


# The towers' steps are sized for a CPU, and a release is only repeatable there. JAX would take over any GPU.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# XLA splits its sums among as many threads as there are cores, which would give each machine another release.
os.environ.setdefault("PJRT_NPROC", "2")
