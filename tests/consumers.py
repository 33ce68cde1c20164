"""Programs outside the tree that use Ebb, and the means to build and run them."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODEL, SAMPLES = (ROOT / "examples" / "digits" / name for name in ("digits.onnx", "samples.npz"))
C_PROGRAM, CPP_PROGRAM = "classify.c", "classify_in_cpp.cc"
DIGITS = [*"0123456789"]


def output_of(*command, cwd=None, **variables):
    """Nothing in the command's environment leads to the checkout's build."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run([*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of(program, folder):
    return shutil.copy(ROOT / "examples" / "embedding" / program, folder)


def built_with_cmake(folder, program, finding, target, *flags):
    copy_of(program, folder)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(consumer {"C" if program == C_PROGRAM else "CXX"})
        {finding}
        add_executable(program {program})
        target_link_libraries(program PRIVATE {target})
    """)
    output_of("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *flags)
    output_of("cmake", "--build", folder / "build", "-j", os.cpu_count())
    return folder / "build" / "program"


def classifies(program, source, **variables):
    if source == C_PROGRAM:
        return output_of(program, MODEL, **variables).startswith("digit 7,")
    return output_of(program, MODEL, SAMPLES, **variables).split() == DIGITS
