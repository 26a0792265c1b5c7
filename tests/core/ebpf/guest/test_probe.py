"""The one file here that also runs on Linux 5.10, and on a guest booted with --append lsm=yama."""

import contextlib
import os
import re
from pathlib import Path

from enforcer.core.ebpf import errors as ebpf_errors
from enforcer.core.ebpf.engine import Engine
from enforcer.core.ebpf.layout import LSM_LAYER
from enforcer.core.state.cache import Cache


def test_the_probe_says_what_this_kernel_lacks(bpf_cache, shared_home):
    old = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 1)
    inactive = "bpf" not in Path("/sys/kernel/security/lsm").read_text().split(",")
    with contextlib.closing(Engine(Cache(bpf_cache), [LSM_LAYER], name=shared_home)) as engine:
        assert engine.layers == ([] if old or inactive else [LSM_LAYER])
        for failure in engine.missing.values():
            assert failure.cause == (ebpf_errors.OLD_KERNEL if old else ebpf_errors.INACTIVE)
            assert ("use 6.1 or newer" in failure.detail) == old
            assert ("add bpf to the lsm= list" in failure.detail) == inactive
