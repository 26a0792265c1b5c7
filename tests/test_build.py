"""What the build makes with a full compiler, with no static C library, and with no compiler."""

import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.harness.install import NO_STATIC_LIBC, PROGRAM, copy_checkout
from tests.harness.machine import CHECKOUT, PATH


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A checkout under `build`, where hatchling disregards .gitignore."""
    return copy_checkout(tmp_path_factory.mktemp("source") / "build")


def build(source, output, target, *flags, **variables):
    line = [sys.executable, "-B", "-m", "hatchling", "build", "--target", target, "--directory", output, *flags]
    return subprocess.run(line, cwd=source, env={"PATH": PATH, **variables}, capture_output=True, text=True)


def starts(program):
    return subprocess.run([program], capture_output=True).stderr.startswith(b"enforcer-broker ")


def test_the_sdist_has_the_sources_and_no_program(source, tmp_path):
    (source / "native/enforcer-broker").write_text("built earlier")
    assert build(source, tmp_path, "sdist").returncode == 0
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names >= {"hatch_build.py", *(f"native/{file.name}" for file in CHECKOUT.glob("native/*.[ch]"))}
    assert "native/enforcer-broker" not in names


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true"])
def test_without_a_compiler_that_works_the_wheel_is_pure(source, tmp_path, compiler):
    done = build(source, tmp_path, "wheel", CC=compiler)
    assert done.returncode == 0 and "was not built" in done.stderr and compiler in done.stderr
    assert PROGRAM not in zipfile.ZipFile(next(tmp_path.glob("*-py3-none-any.whl"))).namelist()


@pytest.mark.parametrize(
    ("variables", "error"),
    [
        ({"CC": "false", "ENFORCER_REQUIRE_NATIVE": "1"}, "cannot build the native broker"),
        ({"ENFORCER_WHEEL_MACHINE": "aarch64"}, "No module named ziglang"),
        ({"ENFORCER_WHEEL_MACHINE": "sparc"}, "choose from x86_64, aarch64"),
    ],
)
def test_a_build_that_needs_the_program_fails_without_it(source, tmp_path, variables, error):
    done = build(source, tmp_path, "wheel", **variables)
    assert done.returncode != 0 and error in done.stderr and not list(tmp_path.iterdir())


def test_an_editable_install_builds_it_in_place_and_leaves_no_older_one(source, tmp_path):
    (compiler := tmp_path / "cc").write_text(NO_STATIC_LIBC)
    compiler.chmod(0o755)
    program, editable = source / "native/enforcer-broker", ("wheel:editable", "--hooks-only")
    assert build(source, tmp_path, *editable, CC=str(compiler)).returncode == 0 and starts(program)
    assert build(source, tmp_path, *editable, CC="false").returncode == 0 and not program.exists()
    doctor = [sys.executable, "-B", "-m", "enforcer", "doctor", "--without", "bpf"]
    done = subprocess.run(doctor, cwd=source, env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert f"make -C {source} native" in done.stdout, done.stderr


def test_the_dockerfile_copies_all_that_the_build_needs(tmp_path):
    lines = [line.split()[1:-1] for line in (CHECKOUT / "Dockerfile").read_text().splitlines() if line[:5] == "COPY "]
    (context := tmp_path / "context").mkdir()
    for name in (name for names in lines if not names[0].startswith("--from") for name in names):
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, context / name)
    done = build(context, tmp_path, "wheel", ENFORCER_REQUIRE_NATIVE="1")
    assert done.returncode == 0, done.stderr
    assert PROGRAM in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
