import os

from mcpwatch.clients.folder_index import FolderIndex


def test_a_folder_is_listed_again_only_when_it_has_changed(tmp_path):
    asked = []
    index = FolderIndex("agent-*", lambda path: asked.append(path) or path.read_text().split())
    (tmp_path / "agent-1").write_text("a")
    os.utime(tmp_path, (1, 1))
    assert [index.find(tmp_path, parent) for parent in "ab"] == [[tmp_path / "agent-1"], []]
    assert len(asked) == 1
    (tmp_path / "agent-2").touch()
    assert index.find(tmp_path, "b") == []
    (tmp_path / "agent-2").write_text("b")
    assert index.find(tmp_path, "b") == [tmp_path / "agent-2"]
