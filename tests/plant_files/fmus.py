"""A tank as an FMU of either FMI version, with the faults that real ones have."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

fmpy = pytest.importorskip("fmpy")
from fmpy import fmi2, fmi3  # noqa: E402

# It takes one step of Euler's method in each call, as OpenModelica's FMUs do, and keeps its state in a global.
SOURCE = """
#include <stdlib.h>
#include <stdbool.h>
enum { VALVE, OUTFLOW, AREA, LEVEL, OVERFLOW, PERCENT };
static double v[6];
static int reset(void) { v[VALVE] = 40; v[OUTFLOW] = 0.02; v[AREA] = 1; v[LEVEL] = 1; v[OVERFLOW] = 100; return 0; }
static int step(double seconds) {
    if (FIXED && seconds != FIXED) return 3;
    v[LEVEL] += seconds * (v[VALVE] / 2000 - v[OUTFLOW] * v[LEVEL]) / v[AREA];
    if (v[LEVEL] > v[OVERFLOW] && CRASHES) _Exit(9);
    return v[LEVEL] > v[OVERFLOW] ? 3 : 0;
}
static int set(const unsigned *r, size_t n, const double *x) { while (n--) v[r[n]] = x[n]; return 0; }
static int get(const unsigned *r, size_t n, double *x) { while (n--) x[n] = v[r[n]]; return 0; }
void *fmi2Instantiate(void) { reset(); return v; }
void *fmi3InstantiateCoSimulation(void) { reset(); return v; }
int fmi2Reset(void) { return RESETS ? reset() : 3; }
int fmi3Reset(void) { return reset(); }
int fmi2DoStep(void *c, double time, double seconds) { return step(seconds); }
int fmi3DoStep(void *c, double time, double seconds) { return step(seconds); }
int fmi2SetReal(void *c, const unsigned *r, size_t n, const double *x) { return set(r, n, x); }
int fmi2GetReal(void *c, const unsigned *r, size_t n, double *x) { return get(r, n, x); }
int fmi3SetFloat64(void *c, const unsigned *r, size_t n, const double *x) { return set(r, n, x); }
int fmi3GetFloat64(void *c, const unsigned *r, size_t n, double *x) { return get(r, n, x); }
int fmi3GetFloat32(void *c, const unsigned *r, size_t n, float *x) { *x = 50 * v[LEVEL]; return 0; }
"""
VARIABLES = [  # the name, the causality, and what its type says
    ("valve", "input", 'start="40" unit="%"'),
    ("outflow", "input", 'start="0.02"'),
    ("area", "parameter", 'start="1" unit="m2"'),
    ("level", "output", 'unit="m"'),
    ("overflow", "parameter", 'start="100"'),
]
PLANT = """\
model: tank.fmu
step_seconds: 10
inputs: {valve: [0, 100]}
outputs: {level: [0, 3]}
set_points: {level: [0.6, 1.6]}
"""


def write_tank(path, version=2, once=False, crashes=False, resets=True, fixed=0, kind="CoSimulation", platform=None):
    compiler = shutil.which("cc") or pytest.skip("an FMU must be compiled: install gcc")
    classes = fmi2.FMU2Slave, fmi3.FMU3Slave
    idle = {name for one in classes for name in dir(one) if name[:4] in ("fmi2", "fmi3") and f"{name}(" not in SOURCE}
    flags = [f"-DCRASHES={int(crashes)}", f"-DRESETS={int(resets)}", f"-DFIXED={fixed}"]
    source, library = (
        SOURCE + "".join(f"int {name}(void) {{ return 0; }}\n" for name in idle),
        Path(path).with_suffix(".so"),
    )
    subprocess.run([compiler, "-shared", "-fPIC", *flags, "-xc", "-", "-o", library], input=source.encode(), check=True)
    rows = []
    for reference, (name, causality, facts) in enumerate(VARIABLES):
        shared = f'name="{name}" valueReference="{reference}" causality="{causality}"'
        shared += ' variability="fixed"' * (causality == "parameter")
        rows.append(
            f"<ScalarVariable {shared}><Real {facts}/></ScalarVariable>"
            if version == 2
            else f"<Float64 {shared} {facts}/>"
        )
    rows += ['<Float32 name="percent" valueReference="5" causality="output"/>'] * (version == 3)
    description = f"""<fmiModelDescription fmiVersion="{version}.0" modelName="tank" guid="1" instantiationToken="1">
        <{kind} modelIdentifier="tank" canBeInstantiatedOnlyOncePerProcess="{str(once).lower()}"/>
        <DefaultExperiment {f'stepSize="{fixed}"' if fixed else ""}/>
        <ModelVariables>{"".join(rows)}</ModelVariables><ModelStructure/></fmiModelDescription>"""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("modelDescription.xml", description)
        folder = platform or (fmpy.platform if version == 2 else fmpy.platform_tuple)
        archive.write(library, f"binaries/{folder}/tank.dll" if platform else f"binaries/{folder}/tank.so")


def tank_plant(more="", **kind):
    """The name of a plant file, with `more` lines."""
    write_tank("tank.fmu", **kind)
    Path("plant.yaml").write_text(PLANT + more)
    return "plant.yaml"
