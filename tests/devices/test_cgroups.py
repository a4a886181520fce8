import os

import pytest

from distconv.devices import CPU, cgroups, cpu, memory


@pytest.fixture
def system(tmp_path, monkeypatch):
    def lay_out(membership, files):
        for name, text in {"meminfo": "MemAvailable:   1000 kB\n", "cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(memory, "MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(cpu, "usable_cores", lambda: frozenset(range(32)))
    return lay_out


@pytest.mark.parametrize(
    "membership, files, available",
    [
        ("", {}, 1_024_000),
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/step/memory.current": "7"}, 1_024_000),
        (
            "0::/job/step\n",
            {"job/memory.max": "9000", "job/memory.current": "8000", "job/memory.stat": "inactive_file 500"},
            1500,
        ),
        ("0::/\n", {"memory.max": "9000", "memory.current": "9500"}, 0),
        (
            "5:cpu:/other\n4:memory:/job\n",
            {"memory/job/memory.limit_in_bytes": "5000", "memory/job/memory.usage_in_bytes": "1000"},
            4000,
        ),
    ],
)
def test_the_tightest_limit_counts(system, membership, files, available):
    system(membership, files)
    assert memory.available_bytes(CPU) == available


def test_a_jobs_limit_is_all_the_memory_that_plans_may_count_on(system):
    system("0::/job/step\n", {"job/memory.max": "9000\n", "job/memory.current": "8000\n"})
    assert cpu.Cpu().total_bytes() == 9000


@pytest.mark.parametrize(
    "membership, files, cores",
    [
        ("0::/pod/box\n", {"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "350000 100000\n"}, 4),
        ("0::/\n", {"cpu.max": "4800000 100000\n"}, 32),
        ("2:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ("2:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 32),
    ],
)
def test_threads_keep_to_a_containers_quota(system, membership, files, cores):
    system(membership, files)
    assert cpu.Cpu().cores == cores
