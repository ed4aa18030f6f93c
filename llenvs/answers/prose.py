"""The English around an answer: hedges, explanations, choice letters, yes and no."""

import re

HEDGE = r"(?:or|maybe|perhaps|possibly|alternatively|otherwise|(?:could|might|may)(?: also)? be)"
WORD = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{3,}")
# Words that turn a value into a bound, a denial or a guess.
QUALIFIER = re.compile(
    rf"\b(?:{HEDGE}|not|never|cannot|neither|nor|either|except|than|least|most|between|wrong|incorrect|unless"
    r"|over(?= \$?\d)|under|above|below|up to)\b|n't\b",
    re.I,
)

# Where an answer ends and its reasons begin: "because", a dash, a comma and a clause, or a bracket of words or a sum.
_EXPLANATION = re.compile(
    r"(?<=[^\s,]),? (?:(?i:because|since|given that|which|as (?:shown|\w+ed|we|it|the|there))\b|— )"
    r"|(?<=\w)—|, (?:as|so|the|an?(?= \w\w)|it|that|i\.e|not|meaning|making|where|with|and (?:it|this|that|so|I))\b"
    r"|(?<=[^\s,])(?:[,;] (?:after |thank|of course|based on |using |we |[a-z]{4,}ly!*$)| \(not )"
    r"|(?:[,;]| and) I(?: [a-z]{2}|')"
    r"|, and (?:[A-Z]\w+|s?he|they|the \w+) [a-z]+ |(?<=[\w)%]) - (?=[a-zA-Z]{2,} [a-zA-Z])"
    r"|(?<=[\w%}°]) \((?=[^()]*(?<![\\a-zA-Z])[a-zA-Z]{4}|i\.e|\$?[\d.]+ ?(?:[-+*/x]|\\times|\\cdot) ?\$?\d[^()]*\)$)"
)
_SECOND_GUESS = re.compile(
    rf"(?:[(,;.] ?|\bbut (?:it )?){HEDGE}\b|(?:\b{HEDGE}|\.) \(?(?:-?\$?[\d.]+|[A-J]|yes|no|true|false)\)?$", re.I
)
_SENTENCE_END = re.compile(r"\n|。|(?<!\.)[.?](?=[*\"')]*+(?:\s|$))|(?<=[a-zA-Z]{2})!|!(?= [A-Z][a-z ])")
_ABBREVIATION = re.compile(r"(?:\b(?:St|Mt|Mrs?|Ms|Dr|vs|sq|approx|i\.e|e\.g)|(?<![\w°])(?<!\d )([A-Z]))\Z")
_FEW_WORDS = re.compile(r"(?: [^\s]+){1,4}?(?:(?<![A-Z])\.(?!\S)|$)", re.M)

_CHOICE = re.compile(
    r"(?:I(?: would|'d| will)? (?:choose|pick|select|go with) )?(?:(?i:option|choice|letter|answer) )?"
    r"(?:[(\[] ?(?P<enclosed>[A-Ja-j]) ?[)\]](?:[.:]?$|[.:]? )"
    r"|(?P<bare>[A-Ja-j])(?:\)|$|[.:] | - | (?=\()))(?P<rest>.*)"
)
_OTHER_CHOICE = re.compile(
    rf"(?:^|[,/&] ?|\b(?:{HEDGE}|and) )\(?[A-J]\)?(?:$|[,.:/]| or\b)|(?:^| )\(?[A-J]\)|^(?:or|and)\b"
)
_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH = re.compile(r"(yes|true|no|false)(?:$|[,.;:!] ?| - | (?=it\b|\())(.*)", re.I)
_LONE_TRUTH = re.compile(rf"(?:^|[,.;:/(] ?|\b(?:{HEDGE}|and|actually) )(yes|true|no|false)(?:$|[,.;:!/)])", re.I)
_COPULA = re.compile(r"(.+?)(?: (?:is|are|was|were)|(?<=\b[Ii]t)'s):? (.+)")
_ARTICLE = re.compile(r"^(?:the|an?) (?=\w\w)")


def sentence_end(text: str, start: int, stop: int) -> int:
    """Where the sentence that begins at `start` ends, at `stop` if not before."""
    for match in _SENTENCE_END.finditer(text, start, stop):
        at = match.start()
        short = match[0] == "." and _ABBREVIATION.search(text, max(start, at - 6), at)
        # A capital is an initial or a choice's label only if little follows it.
        if not short or (short[1] and not _FEW_WORDS.match(text, at + 1, min(stop, at + 100))):
            return at
    return stop


def without_explanation(text: str) -> str:
    """Plain text up to its "because", aside or second sentence, unless what follows offers another answer."""
    end = sentence_end(text, 0, len(text))
    if explanation := _EXPLANATION.search(text, 0, end):
        end = explanation.start()
    return text if not end or _SECOND_GUESS.search(text, end) else text[:end]


def read_choice(text: str) -> tuple[str, str] | None:
    """The one letter that plain text picks, and the option's words after it."""
    match = _CHOICE.fullmatch(text)
    if not match or _OTHER_CHOICE.search(match["rest"]):
        return None
    return (match["enclosed"] or match["bare"]).upper(), match["rest"].strip()


def read_truth(text: str) -> bool | None:
    """The yes or no that plain text opens with and keeps to."""
    if not (match := _TRUTH.fullmatch(text)):
        return None
    said = {_TRUTHS.get(word.casefold()) for word in [match[1], *_LONE_TRUTH.findall(match[2])]}
    return said.pop() if len(said) == 1 else None


def named_in(sentence: str) -> str | None:
    """The "Paris" of "The capital is Paris" and of "Paris is the capital of France". Never both sides."""
    match = _COPULA.fullmatch(sentence)
    if not match or QUALIFIER.search(sentence):
        return None
    subject, predicate = match.groups()
    describes = re.match(r"(?:the \w+ \w+ \w|(?:the )?(?:correct|right|answer)\b)", predicate)
    return subject if describes and not re.match(r"(?:The|It|This)\b", subject) else predicate


def folded(text: str) -> str:
    """Words without their case, leading article, hyphens and points."""
    text = re.sub(r"(?<=[^\W\d]{2})-(?=[^\W\d]{2})", " ", text.casefold())
    return _ARTICLE.sub("", re.sub(r"(?<=[^\W\d])(?:\.|!+$)", "", text))
