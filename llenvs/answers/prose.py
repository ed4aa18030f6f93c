"""Find the value in an answer that is a sentence. Only words that are known to leave it alone are taken off."""

import re
from collections.abc import Iterator

from llenvs.answers import words
from llenvs.answers.tokens import Token, Tokens, shape, tokenize, truth_shape, written

_WRONG, _WITHDRAWN = words.any_of(words.LISTS["retractions"]), words.any_of(words.LISTS["withdrawals"])
RETRACTION = rf"(?:(?:is|was|are|would be|'s) (?:\w+ly )?{_WRONG}|{_WITHDRAWN})"
_RETRACTED = re.compile(rf"(?:^\W*|\b(?:which|that|this|it|answer) ?){RETRACTION}|\bnot(?: really)?\W*$", re.I)
# A hedge near the end of a clause offers something else: ", but it could be 4", "; 4 is possible".
_DOUBT = re.compile(
    r"(?:[hm]|(?<![a-df-z)}])o)[fhbvm,]*+[^a-mo-w;.]*[^,;.]{0,4}(?:$|[,;.)])"
    r"|[,;.&]e?f?b[nx]$|(?:^e|[,;.&]e?)[nx]bf+$"  # ", but it is 8" and ", but C is right"
)
_CONTRAST = re.compile(words.any_of(words.LISTS["contrasts"]))
# In these shapes C is a contrast, S stands for the answer, A is an article, and V is a rival: another value of the
# answer's kind. "It is the Red Planet" describes the answer, and "it is Venus" replaces it.
_IS_RIVAL = r"(?:S[fwSA]{0,2}b[fh]*\$?V++w?|V++bA?S[Swn]?)(?:$|[.,;)!])"
_CORRECTS = re.compile(rf"C[^.;rd]{{0,20}}?V++(?![bv]?f*d)|(?<![reV]){_IS_RIVAL}")
# The contrast of "because she had 20 but ate 2" is between two facts, and not with the answer.
_BETWEEN_FACTS = re.compile(r"([re(][^.,;C]{0,12}[vg]t?\$?Vw?)C(?=[vg][wt]?\$?V)")
_OPENS_WITH_CORRECTION = re.compile(rf"[^a-zA-Z]*w?[.,;(]*C+[,:fSA]*{_IS_RIVAL}")
_IS_SOMETHING_ELSE = re.compile(r"C[,fA]*S[fwS]{0,2}b[fwvA]{1,3}[^a-zA-Z]*$")  # "but it is a dog"
_BREAK = re.compile(r"(?<=.)(?:[-,;.:!—(]+&?|&(?=f)|(?=r))")
_EXPLANATION = re.compile(
    r"""[fh]*[re](?:.[^,;]|v|\)) # "because it is", "as required"
      | [fwgxq][^,;.]*?[bv]      # A clause: "there are no others"
      | b?f+(?:$|[,;.)!])        # "obviously"
      | f[wf]+[ik][^,;]          # "the capital of France"
    """,
    re.VERBOSE,
)
_WORKING = re.compile(r"[^a-mo-w]*nw?[-+*/x]\$?nw?[^a-mo-w]*\)$")
_LEAD_IN = re.compile(
    r"""(?P<statement>
          (?!\$?n(?:[bvm]|[^b]*$)) (?:f+, | [ie][^,bvdo]+,)*  # "So," or "After 3 days,"
          (?: q[^hbm]*                                      # "The number of those who did not go"
            | (?:[^dkobvmgeh,;.] | [bvmg](?![fi]*[-$n]))* ) # A subject, in which no verb has a value yet
          (?<![,(]) (?:[bvm] | g(?=[fi≈]*[-$n])) :?         # Its verb
        | [wf]{1,8}w(?=f*(?:\$n|nw))                        # An unlisted verb, before an amount of something
        | [wfigq]+:                                         # "Total:"
        | (?=[fh≈]) )
        [fh≈,]*(?:(?<=[fbvg])if*)?(?=.)""",
    re.VERBOSE,
)
_SUBJECT = re.compile(r"(?:f+,?)?(?P<subject>[^dkhb]+)b(?:f+$|(?P<article>f)[wfgv][^dkoh]+$)")


def readings(tokens: Tokens) -> Iterator[Tokens]:
    """`tokens` whole, then without an explanation, then without the words that lead up to the value."""
    yield tokens
    if len(claim := without_explanation(tokens)) < len(tokens):
        yield claim
    kinds = shape(claim)
    if (described := _SUBJECT.match(kinds)) and _names_its_subject(claim, described):
        yield claim[: described.end("subject")]
        yield claim[described.start("subject") : described.end("subject")]
    elif lead := _LEAD_IN.match(kinds):
        yield from (claim[start:] for start in sorted({lead.end("statement"), lead.end()} - {0}))


def without_explanation(tokens: Tokens) -> Tokens:
    """`tokens` up to a "because", an aside or a second sentence, unless that doubts or retracts the answer."""
    for match in _BREAK.finditer(kinds := shape(tokens)):
        start, end = match.span()
        is_joined = (
            end < len(tokens) and not tokens[start if kinds[start] in "-(" else end].spaced and kinds[start] != "—"
        )
        if is_joined or not kinds[:start].strip("fi,") or (kinds[0] in "ie" and match[0] == ","):
            continue
        if is_explanation(tokens[end:]) or ("(" in match[0] and _WORKING.match(kinds, end)):
            return tokens if is_doubted(tokens[start:], tokens[:start]) else tokens[:start]
    return tokens


def is_explanation(tokens: Tokens) -> bool:
    """Whether `tokens` begin a remark on an answer, as opposed to another answer."""
    kinds = shape(tokens)
    if re.match(r"x[.):]", kinds):
        return False
    return bool(_EXPLANATION.match(kinds)) or (len(tokens) > 1 and tokens[0].key == "not")


def is_doubted(remark: Tokens, answer: Tokens) -> bool:
    """Whether the words after an answer offer another one, or take it back. "It is wrong" agrees with a "no"."""
    truth, kinds = words.TRUTHS.get(written(answer).casefold()), _rival_shape(remark, answer)
    kinds = _BETWEEN_FACTS.sub(r"\1&", kinds)
    offers_another = _DOUBT.search(shape(remark)) or ";T," in truth_shape(remark) or _CORRECTS.search(kinds)
    if offers_another or (truth is None and _IS_SOMETHING_ELSE.search(kinds)):
        return True
    return bool(re.search(_WITHDRAWN if truth is False else _RETRACTED, written(remark)))


def opens_with_correction(rest: Tokens, answer: str) -> bool:
    """Whether the text after a stated answer begins "But it is 8". A later "but" may belong to a check of it."""
    if not _CONTRAST.search(written(rest[:8])):
        return False
    return bool(_OPENS_WITH_CORRECTION.match(_rival_shape(rest, tokenize(answer))))


def _rival_shape(remark: Tokens, answer: Tokens) -> str:
    """The shape of `remark`, with C, S and V. The answer's last value says what kind of value is a rival."""
    sort = next(filter(None, map(_sort, reversed(answer))), "w")
    own = {words.TRUTHS.get(token.key, token.key) for token in answer}
    kinds = list(shape(remark))
    for at, token in enumerate(remark):
        if token.key in words.LISTS["answer_words"]:
            kinds[at] = "Sb" if token.kind == "b" else "S"
        elif token.kind == "f" and token.key in words.LISTS["articles"]:
            kinds[at] = "A"
        elif (_sort(token) or token.kind) == sort and words.TRUTHS.get(token.key, token.key) not in own:
            is_determiner = sort == "truth" and shape(remark[at + 1 : at + 2]).isalpha()  # "No one knows"
            kinds[at] = token.kind if is_determiner else "V"
    text = " ".join(token.key.replace(" ", "_") for token in remark)
    for contrast in _CONTRAST.finditer(text):
        at, length = text.count(" ", 0, contrast.start()), len(contrast[0].split())
        kinds[at : at + length] = "C" * length
    return "".join(kinds)


def _sort(token: Token) -> str | None:
    """The kind of value that a token is, if it is more than a word."""
    if token.key in words.TRUTHS:
        return "truth"
    if token.kind in "xw" and token.text.istitle():
        return "letter" if token.kind == "x" else "name"
    return "number" if token.kind == "n" else None


def _names_its_subject(tokens: Tokens, sentence: re.Match[str]) -> bool:
    """Whether the answer is the subject, as in "Paris is the capital of France"."""
    if not sentence["article"]:
        return True
    first, article = tokens[sentence.start("subject")], sentence.start("article")
    is_named = not sentence.start("subject") or not first.text.islower()
    return first.kind != "f" and is_named and tokens[article].key == "the" and tokens[article + 1].text.islower()
