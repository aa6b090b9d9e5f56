"""The plant file, whatever its model is."""

from pathlib import Path

import pytest

import tfrl
from tfrl.plants.file import read_plant_file
from tfrl.specs.about import is_same_unit

PLANT = """\
model: reactor
step_seconds: 13
inputs: {coolant: [290, 310]}
outputs: {concentration: [0, 1.1], kelvin: [280, 400]}
set_points: {concentration: [0.84, 0.91]}
safe_action: {coolant: 290}
"""


def read(text, encoding="utf-8"):
    Path("plant.yaml").write_bytes(text.encode(encoding))
    return read_plant_file(Path("plant.yaml"))


def test_it_reads_as_people_save_it():
    clean = read(PLANT)
    assert (clean.model, clean.driving) == (str(Path.cwd() / "reactor"), {"coolant": (290, 310)})
    assert read(PLANT.replace("\n", "\r\n").replace("inputs", "Inputs") + "limits:\n", "utf-16") == clean
    assert read(PLANT.replace("[0.84, 0.91]", "0.9")).set_points == {"concentration": (0.9, 0.9)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("set_points", "setpoints", "Did you mean 'set_points'"),
        ("step_seconds: 13\n", "", "lacks step_seconds. Add a line such as step_seconds: 10"),
        (
            "{concentration: [0.84",
            "{conc: [0.84",
            "output under set_points: 'conc'.* Choose from: concentration, kelvin",
        ),
        ("[0.84, 0.91]", "[84, 91]", "set_points has 84 for concentration, whose range is 0 to 1.1"),
        ("[0.84, 0.91]", "[0,84, 0,91]", r"concentration under set_points cannot be \[0, 84, 0, 91\]"),
        ("[290, 310]", "[310, 290]", r"coolant cannot be \[310, 290\]"),
        ("[290, 310]", "[290, .inf]", "coolant under inputs cannot be"),
        ("safe_action: {coolant: 290}", "", r"safe_action: \{coolant: 290\}"),
        ("{coolant: 290}", "{coolant: 17}", "safe_action has 17 for coolant"),
        ("{coolant: 290}", "290", r"safe_action cannot be 290. .*\{NAME: 0\}"),
        ("kelvin", "coolant", "coolant stands for two things"),
        ("model", "limits: {kelvin: [null, 57]}\nmodel", "limits has 57 for kelvin"),
        ("model", "parameters: {ua: [1, 2]}\nmodel", "Only an FMU has parameters"),
        ("model", "reward: costs.py\nmodel", "as in reward: costs.py:reward"),
        ("model", "format_version: 2\nmodel", "Upgrade tfrl"),
        ("model", "algo: ppo\nmodel", "is a run's config"),
    ],
)
def test_mistakes_are_refused(old, new, message):
    with pytest.raises(tfrl.InputError, match=message):
        read(PLANT.replace(old, new))


def test_a_model_that_is_not_there_yet_names_the_command(cli):
    read(PLANT)
    assert "run: tfrl identify LOGS.csv --plant" in cli("train", "--env", "plant.yaml").err


def test_units_are_the_same_however_they_are_spelt():
    same = [("°C", "degC"), ("deg C", "C"), ("mol/L", "mol/l"), ("m³/h", "m^3/h"), ("℃", "ºC"), ("Bar", "bar")]
    assert all(is_same_unit(*pair) for pair in same)
    assert not any(is_same_unit(*pair) for pair in [("K", "degC"), ("mW", "MW"), ("kW", "W"), ("deg", "rad")])
