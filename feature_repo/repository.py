"""A workspace's `feature_repo/` folder: writing it, and reading its feature_store.yaml."""

import os
import shutil
from pathlib import Path
from typing import Any

import yaml

from shortlist.errors import InputError

TEMPLATE = Path(__file__).parent
STORE_FILE = "feature_store.yaml"
# Why each of these must be as the template has it.
REQUIRED = {
    ("online_store", "type"): (
        "Shortlist writes an event to several views in one step, which Feast's own online stores cannot do. For Redis, "
        "set `store.redis_url` in shortlist.toml"
    ),
    ("offline_store", "type"): "training needs one row for each row that it asks for, in the order asked",
    ("registry", "path"): "both stores find a release's files beside its registry",
}


def write_feature_repo(workspace: Path) -> None:
    """Adds what plain Feast needs, and keeps any file that is already there."""
    folder = workspace / "feature_repo"
    folder.mkdir(parents=True, exist_ok=True)
    for name in (STORE_FILE, "definitions.py"):
        if not (folder / name).exists():
            shutil.copyfile(TEMPLATE / name, folder / name)


def read_store_file(workspace: Path) -> dict[str, Any]:
    """The workspace's Feast settings. A replica may have none, and gets the template's."""
    template, path = yaml.safe_load((TEMPLATE / STORE_FILE).read_text()), workspace / "feature_repo" / STORE_FILE
    if not path.exists():
        return dict(template)
    try:
        settings = dict(yaml.safe_load(os.path.expandvars(path.read_text("utf-8"))))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}," if mark else ""
        raise InputError(f"{path}{line} is not valid YAML. Correct it, or delete it to get a new one.") from None
    for (section, key), reason in REQUIRED.items():
        if not isinstance(settings.get(section), dict):  # Feast lets the one value stand for the section
            settings[section] = {key: settings.get(section)}
        if settings[section].get(key) != template[section][key]:
            raise InputError(f"{path}: `{section}.{key}` must be {template[section][key]}, since {reason}.")
    return settings
