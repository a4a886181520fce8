import json

import pytest

import distconv
from distconv.cli import machines
from distconv.core.machines import MACHINES


@pytest.mark.parametrize("name", ["\ud800", "two\nlines", [1]], ids=ascii)
def test_a_name_is_one_line_of_text(name, tmp_path):
    path = tmp_path / "m.json"
    path.write_text(json.dumps(machines.describe(MACHINES["cpu"]) | {"name": name}))
    with pytest.raises(distconv.Error, match="one line of text"):
        machines.find(str(path))
