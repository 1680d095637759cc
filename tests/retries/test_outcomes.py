import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.retries.outcomes import EMPTY, judge


def outcome(text, flagged=False, **options):
    return judge(text, 0.0, flagged=flagged, **options).outcome


@pytest.mark.parametrize(
    "text",
    [
        "Error: no such column: nmae",
        "\n  ERROR: relation does not exist",
        "Error fetching the page: bad address",
        "Error: the key is missing\n\nTo fix it:\n- set API_KEY\n- start again",
        "Failed to open report.docx",
        "An unexpected error occurred",
        "❌ Could not parse the date",
        "ValueError: bad month",
        "Search failed: bad filter",
        "Weather API error: 401",
        "Command failed with exit code 2",
        "### Result\nError: no element has this ref",
        '```json\n{"error": "bad symbol"}\n```',
        "File not found: notes.txt",
        "Document plan.docx does not exist",
        "Traceback (most recent call last):\n" + '  File "a.py", line 1\n' * 500,
        "Failed to fetch: 403\n<!DOCTYPE html>" + "<p>no</p>" * 500,
        '{"error": "no deck is loaded"}',
        '{"success": false, "id": 7}',
        '{"status": "error", "message": "bad layout", "data": {"slides": 0}}',
        '{"errors": [{"message": "bad field"}], "data": null}',
        '{"message": "Not Found", "status": "404"}',
        '{"result": "Error: bad month"}',
        '[{"error": "bad symbol"}]',
        '{"a.txt": {"result": "error", "reason": "bad range"}}',
        json.dumps({"results": [{"source": "a.pdf", "success": False, "error": "unreadable"}] * 60}),
        "Contents of the page:\n<error>It could not be read</error>",
        "{'error': 'bad symbol'}",
        '{"errorMessages":["Issue does not exist"],"errors":{}}',
        '{"execution_result":{"error":"API error (HTTP 400)"}}',
        json.dumps({"action_name": "get", "execution_result": {"error": "x" * 30_000}}),
        '{"content": [{"type": "text", "text": "Error: bad month"}], "isError": false}',
        "sh: tree: not there\n\nCommand completed with return code: 127",
        json.dumps({"error": {"message": "x" * 9000}}),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_a_failure_needs_no_flag(text):
    assert outcome(text) == "error"


@pytest.mark.parametrize(
    "text",
    [
        "The sum is 3.",
        "Echo: Error: hello",
        "Can't Help Falling in Love",
        "Could not find any duplicates. Your list is clean.",
        '{"errorMessages":[],"errors":{}}',
        '{"action_name":"get","execution_result":{"success":true,"data":[{"error":"a row"}]}}',
        "a.txt\n\nCommand completed with return code: 0",
        "Error handling in Rust",
        "Errors: 0, warnings: 2",
        "No errors found",
        "Failed: 0\nPassed: 12",
        "Standard error: 0.12",
        "Forbidden City is a palace in Beijing",
        '{"author": "octocat", "message": "Error: fix the crash"}',
        "3 tests failed: a, b, c",
        "Creates the folder if it does not exist",
        "Error: crash on start\n\nState: open\nAuthor: octocat",
        "Error: crash on start\n\nSteps to reproduce\n1. Start it",
        "ERROR: disk is full\nINFO: cleaning up\nINFO: done",
        "ERROR: disk is full\nERROR: disk is full\nERROR: disk is full",
        "2026-03-01 10:00:00 ERROR connection refused",
        "Error: a history of the word\n" + "It comes from Latin.\n" * 200,
        "def load():\n    raise ValueError('Error: timed out')",
        '{"id": 7, "status": "failed", "error": "the build broke"}',
        '{"title": "Error: crash on start", "state": "open"}',
        '{"error": null, "value": 3}',
        '{"errors": 2, "warnings": 0}',
        '{"data": {"user": "a"}, "errors": [{"message": "one field is hidden"}]}',
        '[{"level": "error", "error": "timeout"}]',
        '{"results": [{"source": "a.pdf", "error": "unreadable"}, {"source": "b.pdf", "pages": 3}]}',
        '[{"name": "test_login", "status": "failed", "error": "assert 1 == 2"}]',
        '{"code": 404, "name": "Not Found"}',
        "The client says: result (90,000 characters) exceeds maximum allowed tokens",
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_talking_about_errors_is_not_failing(text):
    assert outcome(text) == "ok"


@pytest.mark.parametrize(
    "text",
    [
        "MCP error -32001: Request timed out",
        "MCP error -32000: Connection closed",
        "Error: 429 Too Many Requests",
        "Error: API rate limit exceeded for this key",
        "Request failed with status code 503",
        "Error: connect ECONNREFUSED 127.0.0.1:5432",
        '{"error": "upstream said: Bad Gateway"}',
    ],
)
@pytest.mark.parametrize("flagged", [True, False])
def test_outages_are_infrastructure(text, flagged):
    assert outcome(text, flagged) == "infrastructure"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "all is well",
        "MCP error -32603: division by zero",
        "MCP error -32602: Invalid arguments: timeout 0 is too small",
        "issue 503 not found",
        "TimeoutError: locator.click: Timeout 5000ms exceeded.\nCall log:\n  - waiting for locator('#buy')",
        "no label called rate-limit",
    ],
)
def test_any_other_flagged_result_is_an_error(text):
    assert outcome(text, flagged=True) == "error"


@pytest.mark.parametrize("flagged", [True, False])
def test_a_withheld_result_is_oversize(flagged):
    assert (
        outcome("Error: result (104,000 characters) exceeds maximum allowed tokens.", flagged) == "oversize"
    )
    assert outcome("<persisted-output>\nOutput too large (53.1KB).", flagged) == "oversize"
    assert outcome("anything", flagged, withheld=True) == "oversize"


def test_an_outcome_says_what_it_rests_on():
    assert judge("Error: no", 0, flagged=True).basis == "flag"
    assert judge("Error: no", 0, flagged=False).basis == "wording"
    assert judge("NOPE", 0, flagged=False, failure=re.compile("NOPE")).basis == "pattern"
    assert judge("<persisted-output>", 0, flagged=False).basis == "client"
    assert judge("fine", 0, flagged=False).basis is None


def test_the_users_pattern_adds_to_the_built_in_ones():
    pattern = re.compile("^NOPE")
    assert outcome("NOPE, try later") == "ok"
    assert outcome("NOPE, try later", failure=pattern) == "error"
    assert outcome("Error: bad month", failure=pattern) == "error"
    assert outcome("fine", failure=pattern) == "ok"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "null",
        "No results found for 'teapot'.",
        "Found 0 files",
        "Search results:",
        "Returned:\n```json\n[]\n```",
        '{"total_count": 0, "incomplete": false}',
        '{"query": "teapot", "took": 3, "results": []}',
        '{"result": "No matches found"}',
    ],
)
def test_an_empty_result_succeeds_and_is_marked(text):
    result = judge(text, 0.0, flagged=False)
    assert result.outcome == "ok"
    assert result.marks & EMPTY


@pytest.mark.parametrize("text", ["0", "Found 10 files", "Total: 0.5", "[0]", '{"id": 7, "labels": []}'])
def test_a_small_answer_is_not_empty(text):
    assert not judge(text, 0.0, flagged=False).marks & EMPTY


def test_an_image_without_text_is_not_empty():
    assert not judge("", 0.0, flagged=False, has_images=True).marks & EMPTY


@given(
    st.text() | st.sampled_from(["[" * 1999, '{"a":' * 390, '{"error":"\ud800"}', '"\\ud800"', " " * 10**6])
)
def test_any_text_gets_a_verdict(text):
    assert outcome(text) in ("ok", "error", "infrastructure")
    assert outcome(text, flagged=True) in ("error", "infrastructure")
