import os

from dev import demo


def test_without_root_the_demo_says_so_and_delivers_to_a_folder(monkeypatch, capfd):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    demo.main(keep=False)
    printed = capfd.readouterr().out
    assert "No cluster here: a Kubernetes node needs" in printed
    assert "all 2000 steps arrived, each once" in printed
