import os

from mcpwatch.clients.offspring import Offspring


def test_a_folder_is_listed_again_only_when_it_has_changed(tmp_path):
    asked = []
    offspring = Offspring("agent-*", lambda path: asked.append(path) or path.read_text())
    (tmp_path / "agent-1").write_text("a")
    os.utime(tmp_path, (1, 1))
    assert [offspring.of(parent, tmp_path) for parent in "ab"] == [[tmp_path / "agent-1"], []]
    assert len(asked) == 1
    (tmp_path / "agent-2").touch()
    assert offspring.of("b", tmp_path) == []
    (tmp_path / "agent-2").write_text("b")
    assert offspring.of("b", tmp_path) == [tmp_path / "agent-2"]
