"""Writes docs/pytorch-operators.md from the verdicts."""

import textwrap

from peers.pytorch_db.judge import HERE, VERSION

PAGE = HERE.parents[2] / "docs/pytorch-operators.md"

HEADING = """\
# PyTorch's operators and modules

`make test-peers` runs every sample of PyTorch {version}'s own `op_db` and `module_db` on Ebb, and writes this
page when `EBB_UPDATE_DOCS=1`. Some names end in that of a variant, as `div.floor_rounding` does.

| | Tried | Right | Refuses a sample | Missing | Differs |
|---|---|---|---|---|---|
{rows}

- **Right** means that every float32 and int64 sample gives PyTorch's values, dtypes, strides, views and
  gradients, and leaves the same state in its arguments or module. Some samples are repeated with transposed
  memory, and through the method, the in-place method, each alias and `out=`.
- Values agree within 2e-4 of themselves, plus 2e-5 of the tensor's largest. Random results are compared by
  all but their values, eigenvectors and singular vectors up to their sign, and the indices of tied elements
  by what they point at.
- Where a sample is too ill-conditioned for that, Ebb's error against float64 is at most twice PyTorch's.
- Complex64 and bool samples may be refused, but count as a difference if they give another answer.
- Float32 samples are repeated under `autocast`, with none, one and all of their tensors in bfloat16. The
  results must have PyTorch's dtypes.
- An entry is not tried if PyTorch cannot run it on a CPU by its name. Nor is a sample with a sparse tensor, a
  function of the test's own, or over a million elements.
"""


def _listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names) or "None", 125) + "\n"


def _refusals(verdicts):
    rows = (f"| `{each.name}` | {len(each.refusals)} | {each.refusals[0].reason} |\n" for each in verdicts)
    return "| | Samples | The first error |\n|---|---|---|\n" + "".join(rows) if verdicts else "None\n"


def page(verdicts_by_kind):
    rows, sections = [], ""
    for kind, verdicts in verdicts_by_kind.items():
        right = [each.name for each in verdicts if each.is_right]
        refusing = [each for each in verdicts if each.refusals]
        missing = [each.name for each in verdicts if each.is_missing]
        counts = (verdicts, right, refusing, missing, [each for each in verdicts if each.differences])
        rows.append(f"| {kind} | {' | '.join(str(len(each)) for each in counts)} |")
        sections += f"\n## {kind.capitalize()}\n\n### Missing\n\n{_listed(missing)}"
        sections += f"\n### Refusing a sample\n\n{_refusals(refusing)}\n### Right\n\n{_listed(right)}"
        complex_too = [
            v.name for v in verdicts if v.is_right and v.has_complex and "complex64" not in v.lacking
        ]
        sections += f"\n### Right on complex tensors too\n\n{_listed(complex_too)}" if complex_too else ""
    return HEADING.format(version=VERSION, rows="\n".join(rows)) + sections
