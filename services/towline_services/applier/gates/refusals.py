"""Why the API server refused a write. It has no codes for these, only wordings."""

import re

from towline.kube.errors import ApiError

_ADMISSION = re.compile(
    r'admission webhook "[^"]*" denied the request'
    r"|ValidatingAdmissionPolicy '[^']*'(?: with binding '[^']*')? denied request"
)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_SAYS_IMMUTABLE = re.compile(r"(?<![-.\w])(?<!not )immutable(?![-\w]| (?:image|tag|digest))", re.I)
_FIELD_IS_IMMUTABLE = ("immutable", "may not change", "may not be changed", "updates to ")


def is_validation(error: ApiError) -> bool:
    """The API server's own rules, or a CRD's, find the object or the change invalid."""
    return (
        error.status == 422
        and not _ADMISSION.search(str(error))
        and not any(cause.field == "metadata.uid" for cause in error.causes)
    )


def is_immutable(error: ApiError) -> bool:
    """Whether it says so of a field. A name or a value that it quotes says nothing."""
    if error.passing or error.status >= 500:
        return False
    if admission := _ADMISSION.search(str(error)):
        if _SAYS_IMMUTABLE.search(_QUOTED.sub("", str(error)[admission.end() :])):
            return True
    elif not is_validation(error):
        return False
    said = (_QUOTED.sub("", c.message).lower() for c in error.causes if c.field or not admission)
    return any(words in each for each in said for words in _FIELD_IS_IMMUTABLE)


def is_lasting(error: ApiError) -> bool:
    """The same request would most likely be refused again."""
    return not error.passing and error.status != 409
