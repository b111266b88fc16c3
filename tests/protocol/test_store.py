import json

import pytest

from tests.spot import PLANNED_MM, write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_bundle, open_model


@pytest.fixture
def bundle(tmp_path):
    folder = write_spot_bundle(tmp_path / "bundle")
    assert open_bundle(folder).manifest.tracking.planned_mm == PLANNED_MM
    return folder


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", ["views/a/segmenter.onnx", "views/b/anatomy.npy", "manifest.json", "manifest.sha256"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_changed_or_missing_file_is_refused_by_name(bundle, name, damage):
    damage(bundle / name)
    with pytest.raises(InputError, match=f"{name}.*tidaltrack export"):
        open_bundle(bundle)


def test_an_edited_planned_position_is_refused(bundle):
    edit_manifest(bundle, lambda manifest: manifest["tracking"].update(planned_mm=[1, 7, -1]))
    with pytest.raises(InputError, match="damaged"):
        open_bundle(bundle)


def test_a_later_format_asks_for_an_upgrade(bundle):
    edit_manifest(bundle, lambda manifest: manifest.update(version=4, novelty=True))
    with pytest.raises(InputError, match=r"version 4.*Upgrade"):
        open_bundle(bundle)


def test_a_bundle_is_not_a_model(bundle):
    with pytest.raises(InputError, match="not a model"):
        open_model(bundle)
