"""The field names and key prefixes that mark a secret. The stdio tee imports this, so it imports nothing."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PASSWORD_WORDS = _words("password passwd passphrase passcode")
# A name that holds one of these is a secret's name, unless what follows only describes the secret.
STRONG_WORDS = PASSWORD_WORDS + _words("secret apikey accesskey secretkey privatekey")
SECRET_ENDINGS = STRONG_WORDS + _words(
    """token credential credentials cookie authorization bearer connectionstring accountkey signingkey
    encryptionkey masterkey licensekey subscriptionkey clientkeydata passwords secrets apikeys accesskeys
    privatekeys accesstokens apitokens authtokens refreshtokens"""
)
# Paging and progress handles are called tokens too.
HARMLESS_ENDINGS = _words("progresstoken pagetoken nexttoken continuationtoken paginationtoken")
# Secret as a word of a variable in capitals, such as STRIPE_KEY.
VARIABLE_WORDS = _words("key pass pat pwd")
# Secret as the last word of an option or a variable, but too common in payloads to hide there.
SETTING_WORDS = VARIABLE_WORDS + _words("keys pw auth dsn signature sig jwt")
# These say which secret is meant, as in token_prod.
QUALIFIERS = _words(
    "prod production live dev development test staging stage old new value string raw base b hex v"
)
# These make it the name of something about a secret, as in PASSWORD_MIN_LENGTH.
DESCRIPTIONS = _words(
    """id ids name names type types kind file files path dir url uri endpoint host port header field label
    length len size count limit max min budget usage ttl timeout expiry expires expiration at date time
    enabled disabled required policy reset changed hint prompt prefix suffix format mode status version arn
    ref env var variable command helper source store storage manager provider scanning protection error
    auth authentication input pattern regex alert alerts scope scopes"""
)

# How vendors' keys begin. Keys with a prefix too short to go by are in shapes.py.
TOKEN_PREFIXES = _words(
    """sk- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ xai- gsk_ pplx- nvapi- csk- r8_ hf_ tvly- jina_ pcsk_
    lsv2_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- glrt- glptt- ATATT ATBB xoxb- xoxp- xoxa- xoxs-
    xoxc- xoxd- xoxr- xoxe- xoxe. xapp- AKIA ASIA ABSK AIza ya29. GOCSPX- LTAI dop_v1_ doo_v1_ dor_v1_
    npm_ pypi- rubygems_ dckr_pat_ ntn_ lin_api_ lin_oauth_ figd_ sbp_ sb_secret_ shpat_ shpss_ shpca_
    shppa_ sq0atp- sq0csp- SG. xkeysib- hvs. hvb. dp.pt. dp.st. dp.sa. glsa_ glc_ sntrys_ sntryu_ NRAK- PMAK-
    phx_ nfp_ fo1_ fm2_ tskey- pscale_tkn_ pscale_pw_ apify_api_ ctx7sk- pat-na1- pat-eu1- CCIPAT_ HRKU-
    AGE-SECRET-KEY- eyJ"""
)


def normalized(name: str) -> str:
    """The name's letters and digits in lower case, so that API_KEY and apiKey are equal."""
    return "".join(filter(str.isalnum, name)).lower()


def words_of(name: str) -> list[str]:
    """The words of a name in any style, in lower case and without digits."""
    spaced = (
        " " if not letter.isalpha() else f" {letter}" if letter.isupper() and before.islower() else letter
        for before, letter in zip(f" {name}", name, strict=False)
    )
    return "".join(spaced).lower().split()


def is_secret_field(name: str) -> bool:
    """Whether a payload's field or variable of this name holds a secret."""
    words = words_of(name[-200:])
    for count in range(len(words), 0, -1):
        start, rest = "".join(words[:count]), words[count:]
        if start.endswith(HARMLESS_ENDINGS) or (rest and rest[0] in DESCRIPTIONS):
            return False
        is_variable_word = name.isupper() and count > 1 and words[count - 1] in VARIABLE_WORDS
        if is_variable_word or start.endswith(SECRET_ENDINGS):
            if name.isupper() or all(word in QUALIFIERS for word in rest):
                return True
            return start.endswith(STRONG_WORDS) and "." not in name and " " not in name
    return False


def is_secret_setting(name: str) -> bool:
    """Whether a command's option or an environment variable of this name holds a secret."""
    last_word = name.replace("_", "-").replace(".", "-").rpartition("-")[2]
    if name == "PWD":
        return False
    return last_word.lower() in SETTING_WORDS or name.endswith("Key") or is_secret_field(name)


def is_port(word: str) -> bool:
    """Whether this could be a port, a port mapping or a version, as often follows `-p`."""
    ports = word.removesuffix("/tcp").removesuffix("/udp").replace(".", ":").replace("-", ":").split(":")
    return all(part.isdigit() and len(part) <= 5 for part in ports)
