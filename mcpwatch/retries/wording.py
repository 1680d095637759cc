"""How servers and clients word a failure, an outage and an empty answer. Patterns take lower-case text."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Matched at the start of a result, in the client's own letter case.
WITHHELD = _any(
    r"<persisted-output>",
    r"(?:Error: )?(?:result|MCP tool \S+ response) \([\d,. ]+\w+\) exceeds maximum allowed tokens",
)

# Decoration in front of a message, in any letter case.
PREAMBLE = re.compile(r"#+ results?\s+|```\w*\s+|⚠\ufe0f?\s*|oops\W+|sorry,\s*|抱歉，", re.IGNORECASE)

# Matched at the start of a result that carries no error flag.
FAILURE = _any(
    r"[❌✗✘⛔🚫]",
    r"\[(?:error|failed)\]|<(?:tool_use_)?error>|(?:#+ |\*\*)error\W*(?:\n|:)",
    r"(?:err|error|fatal|failed|failure|exception)(?:\s*[:：!]|\.?$|\r?\n| - | \(| \d{3}\b| code\b)",
    r"error (?!handling|logging|reporting|tracking|monitoring)"
    r"(?:\w+ing|occurred|while|when|during|(?:in|from|on) \S+(?: \S+)?(?::| - ))",
    r"[\w.]+(?:error|exception)(?::| \()|traceback \(most recent call last\)|mcp error\b",
    r"(?:an? )?(?:\w+ )?(?:error|exception) (?:has )?occurred|there was an? (?:error|problem)",
    r"something went wrong|\d+ validation errors?\b|syntax error\b|\[(?:errno|winerror) -?\d",
    r"e(?:noent|acces):",
    r"(?:client|server) error '[45]|bad request\b|you have exceeded|authentication (?:is )?required",
    r"please (?:provide|specify) a valid|missing (?:api key|parameter|argument|credentials)",
    r"(?:\S+ ){1,3}is (?:required|not (?:set|configured|installed))\.?$",
    r"(?:i )?(?:failed to|unable to|could not|couldn't|cannot|can't) \w",
    r"(?:invalid|unsupported|missing required|unknown (?:tool|command|method|action|operation))\b",
    r"(?:access|permission) denied|(?:unauthori[sz]ed|forbidden)(?:$|[:.,]| -| \()",
    r"not (?:authenticated|authori[sz]ed)",
    r"(?:http(?:/[\d.]+)? |status(?: code)?:? )[45]\d\d\b",
    r"[45]\d\d:? (?:bad |not |unauth|forbidden|too many|internal|service|gateway|client error|server error)",
    r"(?:api )?rate.limit (?:exceeded|reached)|too many requests|(?:service|server) (?:is )?unavailable",
    r"internal server error|connection (?:refused|reset|closed|timeout)|no such (?:file|table|column|tool)",
    r"(?:[a-z_]+ ){1,3}(?:error|exception|failed)(?: \(\w+\)|:| with (?:status|error|code|exit))",
    r"(?:\w+ ){0,2}\w+(?:tion|sion|load|search|login) failed\b|search failed\b",
    r"(?:[a-z_]+ ){0,3}timed out\b|(?:request|query|fetch|call|operation|authentication) failed\b",
    r"(?:erreur|échec|fehler|erro|errore|fout|błąd|hata|ошибка|помилка)(?:\s*:| (?:lors|beim?|ao|при)\b)",
    r"error al |no se pudo |impossible d[e']|não foi possível|не удалось",
    r"[^\n:：,，。\"]{0,16}(?:错误|錯誤|失败|失敗|出错|异常|エラー|오류|실패)"
    r"(?:\s*[:：,，!！(（]|。?$|しました|が発生|가 발생|했습니다)",
    r"无法|無法",
)

# Matched like FAILURE, and overrules it: a count or a statistic.
TALLY = _any(
    r"[\w ]+[:：] ?(?:0|none|null|false|\d+\.\d+%?)\s*(?:[,\n]|$)",
    r"(?:no|last|standard|mean|(?:root )?mean \w+) error\b",
)

# Searched for after the first line: a log or an article that happens to open like a failure.
DOCUMENT = re.compile(
    r"^(?:\W?\d{4}-\d\d-\d\d|\W?\d\d:\d\d:\d\d|\W?(?:info|debug|warn|warning|notice)\b[\]: ]|[✅✓✔]"
    r"|#+ (?!error)|\W{0,4}(?:author|state|labels|assignees?|created|opened|comments|tags|votes)\W{0,4}:"
    r"|\W{0,4}(?:steps to reproduce|expected behaviou?r|(?:opened|reported|posted) by)"
    r"|status: (?:open|closed)"
    r"|\W?error\b.*\n\W?error\b)",
    re.MULTILINE,
)
# Likewise: what makes a failure long.
DIAGNOSTICS = _any(r"\n[ \t]+at \S", r'\n[ \t]+file "', r"\ncall log:", r"\A\s*(?:\{|<!doctype|<html)")

# Searched for in a failure.
OUTAGE = _any(
    r"timed[ -]?out|timeout(?:error|exception| (?:of |after |exceeded|error|to host|while|\d))|: timeout\b",
    r"(?:request|connection|connect|read|gateway) ?timeout|deadline.exceeded|mcp error -32001",
    r"rate.?limit(?:ed|.?(?:exceeded|reached|error|hit))|(?:exceeded|hit|reached) .{0,20}rate.limit",
    r"too many requests|quota.{0,20}exceeded|exceeded .{0,20}quota|resource.exhausted|throttl(?:ed|ing)",
    r"(?:http|status|code|error|returned|responded with)\W{0,4}(?:429|50[0234]|52\d)\b",
    r"internal server error|bad gateway|(?:service|server|temporarily) (?:is )?unavailable|overloaded",
    r"try again (?:later|in \d)",
    r"\be(?:conn(?:refused|reset|aborted)|timedout|notfound|ai_again|pipe|hostunreach|netunreach)\b",
    r"connection (?:was )?(?:refused|reset|closed|lost|aborted|error|failed|issue|problem)",
    r"(?:cannot|could not|unable to|failed to) connect|not connected|transport (?:closed|error)",
    r"fetch failed|socket hang up|broken pipe|network (?:error|is unreachable)|max retries exceeded",
    r"connect(?:ion)?error|name resolution|getaddrinfo|net::err_(?:connection|timed|internet|network)",
    r"server (?:has )?(?:disconnected|crashed|exited)|session (?:has )?(?:expired|terminated)",
    r"超时|超時|限流|请求过于频繁|网络错误|连接失败|服务不可用|タイムアウト|시간 초과",
    r"zeitüberschreitung|tiempo de espera|délai d'attente|тайм-?аут",
)
BAD_ARGUMENTS = _any(
    r"validation (?:error|failed)|invalid (?:argument|param|input|type|value)|mcp error -32602",
    r"required (?:property|parameter|argument|field)|syntax ?error",
)
ABSENT = _any(
    r"not found|(?:does not|doesn't|do not) exist|no such |\benoent\b|\b404\b|not_?found",
    r"could(?: not|n't) (?:find|resolve)|(?:cannot|unable to) find",
    r"不存在|未找到|找不到|見つかりません|存在しません|찾을 수 없",
    r"nicht gefunden|introuvable|no encontrad|não encontrad|non trovat|не найден",
)
BAD_VALUE = _any(
    r"unknown (?:tool|method|action|operation)|unsupported",
    r"invalid|must be|expected|required|out of range|not (?:a )?valid|无效|必须|不正|inválid|ungültig",
)
UNFINISHED = _any(
    r"\bstill (?:running|processing|pending|in progress|being)|\bnot (?:yet )?(?:ready|finished|complete)",
    r"\b(?:is|status\W+)\s?(?:pending|queued|running|in.progress|processing)\b|处理中|処理中",
)

# Matched against the whole of a one-line result that carries no error flag.
ABSENT_THING = re.compile(
    r"(?:(?!if |unless )\S+ ){1,6}(?:not found|does not exist|doesn't exist)"
    r"(?:[.!]?|[:.] .*| (?:in|at|on|for) .*)"
    r"|\S{0,40}不存在.{0,80}"
)

# Searched for in a short successful result: it confirms an action rather than answers a question.
DONE = re.compile(r"success|\b(?:done|ok|created|added|updated|deleted|saved|clicked|completed)\b|成功")

# Matched at the start of a short successful result, or of its last line.
NOTHING = _any(
    r"(?:no|0|zero) (?:\S+ ){0,4}(?:found|match|returned|available)",
    r"(?:no|0|zero) (?:\w+ )?(?:results?|rows?|data|items?|records?|hits|entries|output|content)\b",
    r"(?:[\w ]{0,30} )?(?:found|returned|total|results|count|matches):? (?:0(?![\d.,]\d?)|no\b|nothing)",
    r"(?:[\w ]{0,30} )?not found\W*$|nothing (?:found|matched)|(?:null|none|undefined|empty|n/a)\W*$",
    r"(?:\w+ )?results:$|loading\W*$|.{0,60}did not (?:match|return) any",
    r".{0,20}(?:未找到|没有找到|沒有找到|未查询到|暂无|无结果|見つかりません|결과가 없)",
    r"keine (?:ergebnisse|treffer)|aucun résultat|no se encontr|sin resultados|nenhum resultado",
    r"nessun risultato|ничего не найдено",
)
