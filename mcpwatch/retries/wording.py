"""How results word a failure, and how agents word a retry. Patterns take lower-case text.

A kind of wording is here only if labelled results show it. Rarer ones are for the user's `failure` pattern.
"""

import re
from functools import lru_cache


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Matched at the start of a result, in the client's own letter case.
WITHHELD = _any(
    r"<persisted-output>",
    r"(?:Error: )?(?:result|MCP tool \S+ response) \([\d,. ]+\w+\) exceeds maximum allowed tokens",
)
PREAMBLE = re.compile(r"#+ results?\s+|```\w*\s+", re.IGNORECASE)

# Matched at the start of a result that carries no error flag.
FAILURE = _any(
    r"[❌✗]|<(?:tool_use_)?error>|(?:#+ |\*\*)(?:\w+ )?(?:error|failed)\W*(?:\n|:)",
    r"(?:error|fatal|failed|failure|exception)(?:\s*[:!]|\.?$|\r?\n| - | \(| \d{3}\b| code\b)",
    r"error (?!handling|logging|reporting|tracking|monitoring)(?:\w+ing|occurred|while|when|during|in \S+:)",
    r"[\w.]+(?:error|exception)(?::| \()|traceback \(most recent call last\)|mcp error\b",
    r"(?:an? )?(?:\w+ )?error occurred|failed to \w|invalid\b|(?:access|permission) denied",
    r"(?:[a-z_]+ ){1,3}(?:error|exception|failed|violation)(?: \(\w+\)|:| with (?:status|error|code|exit))",
    r"(?:[a-z_]+ ){0,3}timed out\b|(?:request|query|fetch|call|operation) failed\b",
)
# Matched like FAILURE, and overrules it: a count, a statistic or a check that passed.
TALLY = _any(
    r"[\w ]+: ?(?:(?:0|none|null|false|\d+\.\d+%?)\s*(?:[,\n]|$)|no [\w ]+ found\.\n)",
    r"(?:no|last|standard|mean|(?:root )?mean \w+) error\b",
)
# Matched against the whole of a one-line result.
ABSENT_THING = re.compile(
    r"(?:(?!if |unless )\S+ ){1,6}(?:not found|does not exist)(?:[.!]?|[:.] .*| (?:in|at|on|for) .*)"
)
# Matched against the whole of the last line.
FAILED_ENDING = re.compile(r"<error>.*</error>|(?:command|process) [\w ]{0,30}code:? [1-9]\d*\W*")
# Searched for after the first line: a log or an article that happens to open like a failure.
DOCUMENT = re.compile(
    r"^(?:\W?\d{4}-\d\d-\d\d|\W?\d\d:\d\d:\d\d|\W?(?:info|debug|warn|warning|notice)\b[\]: ]|[✅✓✔]"
    r"|\W{0,4}(?:author|state|labels|assignees?|created|opened|comments|tags|votes)\W{0,4}:"
    r"|\W{0,4}(?:steps to reproduce|expected behaviou?r|(?:opened|reported|posted) by)"
    r"|\W?error\b.*\n\W?error\b)",
    re.MULTILINE,
)
# Likewise: what makes a failure long.
DIAGNOSTICS = _any(r"\n[ \t]+at \S", r'\n[ \t]+file "', r"\ncall log:", r"\A\s*(?:\{|<!doctype|<html)")

# Searched for in a failure, to tell its kind. Outages go by the standard names of HTTP and socket errors.
OUTAGE = _any(
    r"timed[ -]?out|timeout(?:error|exception| (?:of |after |exceeded|error|to host|while|\d))|: timeout\b",
    r"(?:request|connection|connect|read|gateway) ?timeout|deadline.exceeded|mcp error -32001",
    r"rate.?limit(?:ed|.?(?:exceeded|reached|error|hit))|too many requests|requests too quickly",
    r"(?:http|status|code|error|returned|responded with)\W{0,4}(?:429|50[0234]|52\d)\b",
    r"internal(?: server |_)error|bad gateway|(?:service|server|temporarily) (?:is )?unavailable",
    r"\be(?:conn(?:refused|reset|aborted)|timedout|notfound|ai_again|pipe|hostunreach|netunreach)\b",
    r"connection (?:was )?(?:refused|reset|closed|lost|aborted|error|failed|issue|problem)",
    r"(?:cannot|could not|unable to|failed to) connect|not connected|transport (?:closed|error)|fetch failed",
)
MISSED_ELEMENT = re.compile(r"waiting for (?:locator|selector|element)|\blocator\.\w+:")
BAD_ARGUMENTS = _any(
    r"validation.(?:error|failed)|invalid (?:argument|param|input|type|value)|mcp error -32602",
    r"required (?:property|parameter|argument|field)|syntax ?error",
)
ABSENT = _any(
    r"not.?found|(?:does not|doesn't|do not) exist|no such |\benoent\b|\b404\b|could(?: not|n't) find"
)
BAD_VALUE = re.compile(r"unknown|unsupported|invalid|must be|expected|required|out of range|not (?:a )?valid")

# Searched for in a short successful result: it confirms an action rather than answers a question.
DONE = re.compile(r"success|\b(?:done|ok|created|added|updated|deleted|saved|written|clicked|completed)\b")
# Matched at the start of a short successful result, or of its last line.
NOTHING = _any(
    r"(?:no|0) (?:\S+ ){0,4}(?:found|match|returned|available)|could not find any|loading\W*$",
    r"(?:no|0) (?:\w+ )?(?:results?|rows?|data|items?|records?|hits|entries|output|content)\b",
    r"(?:[\w ]{0,30} )?(?:found|returned|total|results|count|matches):? (?:0(?![\d.,]\d?)|no\b|nothing)",
    r"(?:\w+ )?results:$|(?:null|none|undefined)$",
)

# Searched for in what the agent said before a call. Each is a feature of the model.
CUES = {
    "anything": r"\S",
    "try": r"\btry(?:ing)?\b",
    "again": r"\bagain\b|\bretry|\bre-?(?:run|do|create|write)|this time",
    "another_way": r"\bdifferent(?:ly)?\b|\binstead\b|\balternative|\bapproach\b|another way|\bdirectly\b",
    "fix": r"\bfix\b|\bcorrect(?:ed)?\b|\bproper(?:ly)?\b|\badjust|\brevis|\bsimpl(?:er|ify)",
    "wider_or_narrower": r"\bbroad(?:er|ly|en)|\bmore (?:specific|general|target)|\bwithout\b|\bsmaller\b",
    "the_rest": r"\btruncat|\bcut off|\b(?:the|a) (?:full|complete|entire)\b|\bget all\b",
    "trouble": r"\berror|\bfail|\b(?:the|an) issue(?! ?#)|\bproblem|\bwrong\b|\bmistake|\btimed? ?out",
    "lack": r"n't\b|\bnot\b|\bno (?:results?|match)|\bempty\b|\bstill\b|\bonly\b",
    "doubt": r"\bseems?\b|\bappears?\b|\bi (?:see|notice)\b|\bmight\b|\bbut\b|\bhowever\b",
    "praise": r"^\W*(?:great|perfect|excellent|good)\b|\bsuccessfully\b|\bas expected\b",
    "moving_on": r"\bnow,? (?:let|i)|\blet(?: me|'s) (?:now|also|continue)|\bnext\b|\bremaining\b|\bfinally\b",
    "checking": r"\b(?:check|verify|test|confirm|examine|explore)\b",
}
_CUES = [re.compile(pattern) for pattern in CUES.values()]
_LAST_WORDS = 400  # characters; a long message ends with what the agent does next


@lru_cache(maxsize=16)
def cues_in(text: str) -> int:
    """One bit for each of `CUES`, in order, so that a session need not keep the words."""
    words = text[-_LAST_WORDS:].lower().replace("’", "'")
    return sum(1 << bit for bit, cue in enumerate(_CUES) if cue.search(words))
