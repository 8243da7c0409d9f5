"""Reads glosses, signers and splits from file and directory names, with a pattern such as `{label}_{take}`."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.clip_handles import FIELD_ALIASES, SPLIT_NAMES, normalize_field_name
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.errors import SslrError

NO_LABEL_MESSAGE = "No clip has a label."
UNLABELED_DIRECTORY_NAMES = ("unlabelled", "unlabeled")  # never read as glosses
_ROLES_BY_ALIAS = {alias: role for role in ("label", "signer", "split") for alias in FIELD_ALIASES[role]}
# Only the label is greedy, so only a gloss may contain the separator, as `thank_you` does.
_REGEXES_BY_ROLE = {"label": "[^/]+", "signer": "[^/]+?", "split": f"(?i:{'|'.join(SPLIT_NAMES)})"}
_MAX_FIELD_COUNT = 8
_MAX_SAMPLED_STEM_COUNT = 500


class PathPattern:
    """A template that is matched against the end of a clip's path, with or without its extension.

    Attributes:
      text: the template as the user wrote it.
      roles: which of `label`, `signer` and `split` it captures.
    """

    def __init__(self, text: str) -> None:
        tokens = re.split(r"\{(\w*)\}", text.replace("\\", "/"))
        literals, field_names = tokens[::2], tokens[1::2]
        field_roles = [_ROLES_BY_ALIAS.get(normalize_field_name(name), "") for name in field_names]
        self.text = text
        self.roles = set(field_roles) - {""}
        has_duplicate_role = len(self.roles) < sum(map(bool, field_roles))
        if not self.roles or has_duplicate_role or len(field_roles) > _MAX_FIELD_COUNT:
            raise SslrError(
                f"The pattern is {text!r}. Name {{label}}, {{signer}} or {{split}} once each, among at most "
                f"{_MAX_FIELD_COUNT} fields, as in '{{label}}_{{take}}' or '{{signer}}/{{label}}/{{take}}'. "
                "Other fields may have any name."
            )
        field_regexes = [f"(?P<{role}>{_REGEXES_BY_ROLE[role]})" if role else "[^/]+?" for role in field_roles]
        self._regex = re.compile(
            "".join(re.escape(literal) + field for literal, field in zip(literals, [*field_regexes, ""], strict=True))
        )
        self._component_count = "".join(literals).count("/") + 1

    def apply_to_reference(self, reference: ClipReference, root: Path) -> ClipReference | None:
        """Returns `reference` with the fields captured from its path below `root`, or None if that does not match."""
        path = reference.path
        relative_path = path.relative_to(root) if path.is_relative_to(root) else path
        tail = "/".join(relative_path.parts[-self._component_count :])
        suffix = "" if path.is_dir() else path.suffix
        if not (match := self._regex.fullmatch(tail.removesuffix(suffix)) or self._regex.fullmatch(tail)):
            return None
        fields = match.groupdict()
        if fields.get("label", "").casefold() in UNLABELED_DIRECTORY_NAMES:
            fields["label"] = ""
        return reference._replace(
            gloss=fields.get("label", reference.gloss),
            signer=fields.get("signer", reference.signer),
            split=SPLIT_NAMES.get(fields.get("split", "").lower(), reference.split),
        )


def describe_missing_labels(entries: Sequence[ClipReference]) -> list[str]:
    """Returns a note that suggests a pattern if none of `entries` has a label, and otherwise an empty list."""
    if any(entry.label for entry in entries):
        return []
    paths = list(dict.fromkeys(entry.path for entry in entries))
    first_path = paths[0]
    if suggestion := _infer_pattern([path.stem for path in paths]):
        pattern_text, gloss = suggestion
        remedy = f"If {first_path.name} is of the gloss {gloss!r}, pass --pattern '{pattern_text}'."
    elif first_path.is_dir() and file_kinds.list_frame_files(first_path):
        remedy = (
            f"Each folder was taken for one clip. If each file in {first_path.name} is a still of that gloss, "
            "pass --pattern '{label}/{take}'."
        )
    else:
        remedy = "Give each gloss a folder or, if the names of the files are the glosses, pass --pattern '{label}'."
    return [f"{NO_LABEL_MESSAGE} {remedy}"]


def _infer_pattern(stems: list[str]) -> tuple[str, str] | None:
    """Returns a pattern that extracts recurring labels from all `stems`, and the first stem's label; or None.

    Labels without digits are preferred, and then a larger vocabulary.
    """
    sampled_paths = [Path(f"{stem}.pose") for stem in stems[:: len(stems) // _MAX_SAMPLED_STEM_COUNT + 1]]
    candidates = []
    for text in _list_candidate_patterns():
        pattern = PathPattern(text)
        matches = [pattern.apply_to_reference(ClipReference(path), Path()) for path in sampled_paths]
        labels = [match.gloss if match else "" for match in matches]
        vocabulary = set(labels)
        if "" not in vocabulary and 1 < len(vocabulary) < len(labels):
            score = sum(not any(map(str.isdigit, label)) for label in labels), len(vocabulary)
            candidates.append((score, text, labels[0]))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None


def _list_candidate_patterns() -> list[str]:
    """Returns the patterns with up to two fields before the label and three after it, for each common separator."""
    texts = []
    for separator, leading_count, trailing_count in itertools.product("_- .", range(3), range(4)):
        trailing_fields = [*["{other}"] * (trailing_count - 1), "{take}"] if trailing_count else []
        texts.append(separator.join([*["{other}"] * leading_count, "{label}", *trailing_fields]))
    return list(dict.fromkeys(texts))
