import time

from mcpwatch.sessions.store import SessionStore
from tests.support.traffic import Traffic
from tests.support.transcripts import ClaudeCodeChat


def test_files_that_were_copied_at_one_time_are_matched_by_the_times_in_them(data, home):
    for hours in (1, 2, 3):
        start = time.time() - 3600 * hours
        Traffic(client="claude-code", start=start).save(data)
        ClaudeCodeChat(f"chat{hours:04}", start=start).builtin("Bash", {}, "ok").finish().save(home)
    store = SessionStore(data)
    bundles = [store.catalog.files_of(ref) for ref in store.find([home]) if ref.recordings]
    chats = [[file.conversation for file in bundle.transcripts] for bundle in bundles]
    assert chats == [["chat0003"], ["chat0002"], ["chat0001"]]
