"""Writes `model.fmu` from the version's C: its description, its sources, and a binary for this platform."""

import json
import tempfile
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import fmpy

import tfrl
from tfrl.export.c.host import compile_library
from tfrl.export.fmu.variables import FMU, Variable, variables_of
from tfrl.runtime.manifest import contract_of
from tfrl.specs.contract import STATE, VALID, Contract
from tfrl.specs.failures import on_failure
from tfrl.specs.safeguards import Safeguards

if TYPE_CHECKING:
    from tfrl.export.formats.job import Job
    from tfrl.policy.model import Policy

_WRAPPER, _TABLE = "fmu_wrapper.c", "fmu_variables.h"
_STORAGE = {"float32": "FLOAT", "int64": "INT32", "int32": "INT32", "uint8": "UINT8"}


def write(policy: "Policy", job: "Job") -> dict[str, Any]:
    manifest, prefix = json.loads(job.description), job.prefix
    contract = contract_of(manifest)
    variables = variables_of(contract)
    sources = {name: (job.folder / "c" / name).read_text("ascii") for name in (f"{prefix}.h", f"{prefix}.c")}
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, ascii([sources, variables]))}}}"
    sources[_TABLE] = _table(contract, variables, prefix, guid, manifest["step_seconds"])
    sources[_WRAPPER] = Path(__file__).with_name("wrapper.c").read_text("ascii")
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in sources.items():
            Path(scratch, name).write_text(text, "ascii")
        library = Path(scratch, prefix + fmpy.sharedLibraryExtension)
        # Hidden, so that two controllers in one process do not call each other's policy.
        flags = [
            f"-I{Path(fmpy.__file__).with_name('c-code')}",
            "-DFMI2_OVERRIDE_FUNCTION_PREFIX",
            "-fvisibility=hidden",
        ]
        compile_library([Path(scratch, name) for name in sources if name.endswith(".c")], flags, library)
        entries: dict[str, str | bytes] = {f"binaries/{fmpy.platform}/{library.name}": library.read_bytes()}
    entries |= {f"sources/{name}": text for name, text in sources.items()}
    entries["modelDescription.xml"] = _description(contract, manifest, variables, prefix, guid)
    with zipfile.ZipFile(job.folder / FMU, "w") as archive:
        for name, content in entries.items():
            entry = zipfile.ZipInfo(name)  # without a date, so that one policy always gives the same bytes
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return {"platform": fmpy.platform}


def _table(contract: Contract, variables: Sequence[Variable], prefix: str, guid: str, seconds: float) -> str:
    def row(one: Variable) -> str:
        is_given = one.tensor in contract.inputs
        role = "STATE" if one.tensor == STATE else "INPUT" if is_given else "OUTPUT"
        offset = f"offsetof({'Inputs' if is_given else 'Outputs'}, {one.tensor}[{one.place}])"
        return f"    {{{'FLAG' if one.tensor == VALID else _STORAGE[one.dtype]}, {role}, {offset}, {one.start}}},"

    lines = [
        f'/* Written by tfrl. A value reference is a place in VARIABLES. */\n#include "{prefix}.h"\n',
        f"#ifndef FMI2_OVERRIDE_FUNCTION_PREFIX\n#define FMI2_FUNCTION_PREFIX {prefix}_\n#endif",
        f'#define GUID "{guid}"',
        f"#define STEP_SECONDS {float(seconds)!r}",
        f'#define WRONG_STEP "This controller acts every {seconds:g} s. Make that the communication step size."',
        f"#define HAS_STATE {int(bool(contract.state_size))}",
        f"#define ACT {prefix}_act",
        f"typedef {prefix}_inputs Inputs;\ntypedef {prefix}_outputs Outputs;\n",
        "static const Variable VARIABLES[] = {",
        *map(row, variables),
        "};\n",
    ]
    return "\n".join(lines)


def _description(
    contract: Contract, manifest: Mapping[str, Any], variables: Sequence[Variable], prefix: str, guid: str
) -> bytes:
    seconds = float(manifest["step_seconds"])
    root = ElementTree.Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=prefix,
        guid=guid,
        description=f"A controller that acts every {seconds:g} s, and refuses a step of another length.",
        generationTool=f"tfrl {tfrl.__version__}",
        variableNamingConvention="flat",
        numberOfEventIndicators="0",
    )
    abilities = {"canHandleVariableCommunicationStepSize": "false", "canNotUseMemoryManagementFunctions": "true"}
    files = SubElement(SubElement(root, "CoSimulation", abilities, modelIdentifier=prefix), "SourceFiles")
    for name in (_WRAPPER, f"{prefix}.c"):
        SubElement(files, "File", name=name)
    if units := dict.fromkeys(one.unit for one in variables if one.unit and one.fmi_type == "Real"):
        SubElement(root, "UnitDefinitions").extend(ElementTree.Element("Unit", name=unit) for unit in units)
    SubElement(SubElement(root, "LogCategories"), "Category", name="logStatusError")
    SubElement(root, "DefaultExperiment", startTime="0", stopTime=repr(100 * seconds), stepSize=repr(seconds))

    listed, notes = SubElement(root, "ModelVariables"), {STATE: "The policy's memory"}
    notes[VALID] = on_failure(contract.spec, Safeguards.from_json(manifest))
    for reference, one in enumerate(variables):
        facts = {"name": one.name, "valueReference": str(reference), "causality": one.causality}
        facts["variability"] = "continuous" if (one.causality, one.fmi_type) == ("input", "Real") else "discrete"
        facts |= {"description": notes[one.tensor]} if one.tensor in notes else {}
        facts |= {"initial": "exact"} if one.tensor == STATE else {}
        values = {"start": str(one.start)} if one.tensor in contract.inputs else {}
        values |= {"unit": one.unit} if one.unit and one.fmi_type == "Real" else {}
        SubElement(SubElement(listed, "ScalarVariable", facts), one.fmi_type, values)
    structure = SubElement(root, "ModelStructure")
    outputs = [str(index) for index, one in enumerate(variables, 1) if one.causality == "output"]
    for part in ("Outputs", "InitialUnknowns"):
        SubElement(structure, part).extend(ElementTree.Element("Unknown", index=index) for index in outputs)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)
