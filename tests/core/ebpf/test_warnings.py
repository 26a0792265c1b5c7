"""Every C file in the repository compiles without a warning."""

import pytest

from enforcer.core.ebpf import compiler, layout
from enforcer.core.ebpf.errors import UnavailableError
from tests.harness.machine import CHECKOUT, system

PROGRAMS = [
    str(path.relative_to(CHECKOUT))
    for top in ("bench", "soak", "tests")
    for path in sorted((CHECKOUT / top).rglob("*.c"))
]


@pytest.fixture
def compile_strictly(monkeypatch):
    """Compile a layer as a run does, with warnings as errors. Nothing is loaded, so the LSM need not be active."""
    run_bcc = compiler._run_bcc

    def compile_strictly(layer, more=""):
        def strictly(directory, text, flags, functions):
            return run_bcc(directory, f"{text}\n{more}", [*flags, "-Wall", "-Werror"], functions)

        monkeypatch.setattr(compiler, "_run_bcc", strictly)
        monkeypatch.setattr(compiler, "_check_lsm", lambda *_: None)
        return compiler.compile_layer(layer)

    return compile_strictly


@pytest.mark.parametrize("layer", layout.SOURCES)
def test_a_bpf_layer(compile_strictly, layer):
    programs, _ = compile_strictly(layer)
    assert programs and all(code for _, code, *_ in programs)


def test_a_warning_in_bpf_code_is_an_error(compile_strictly):
    with pytest.raises(UnavailableError, match="unused variable"):
        compile_strictly(layout.CGROUP_LAYER, "int careless(void *context) { int idle; return 0; }")


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_helper_program(program, tmp_path):
    system(
        "gcc", "-O2", "-Wall", "-Werror", f"-I{CHECKOUT}/native", "-c", "-o", tmp_path / "program.o", CHECKOUT / program
    )
    assert (tmp_path / "program.o").stat().st_size
