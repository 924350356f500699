import math

import pytest

from lanewise.runtime import cores


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("0::/elsewhere", {"cpu.max": "200000 100000"}, 2),
        (
            "3:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_quotas(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    assert cores.cpu_quota(tmp_path) == quota


def test_a_quota_of_one_core_gives_one_thread(monkeypatch):
    monkeypatch.delenv("LANEWISE_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: 1.0)
    assert cores.default_threads() == 1


def test_the_environment_has_the_last_word(monkeypatch):
    monkeypatch.setenv("LANEWISE_NUM_THREADS", " 5 ")
    assert cores.default_threads() == 5
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="LANEWISE_NUM_THREADS"):
        cores.default_threads()
