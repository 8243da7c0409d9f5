"""Cross-validation over signers: a study whose levels depend on the data."""

import collections
import dataclasses

from sslr_jax.config import load_settings
from sslr_jax.data.splits import compute_labeled_mask
from sslr_jax.errors import SslrError
from sslr_jax.storage.run_data import resolve_paths
from sslr_jax.studies.study import Changes, Study


@dataclasses.dataclass(frozen=True)
class SignerStudy:
    """Tests each fold of signers in turn, with a model that was trained on all the other folds.

    Attributes:
      title, config: as in `Study`.
      folds: the number of folds, or 0 for one per signer.
    """

    title: str
    config: str = "custom"
    folds: int = 0

    def create_study(self, overrides: Changes) -> Study:
        """Opens the dataset, and returns a study with one level per fold.

        Args:
          overrides: the command's settings, which include `data.path`.

        Raises:
          SslrError: if there are too few folds or signers, or `overrides` set the split.
        """
        if self.folds == 1:
            raise SslrError("`folds` is 1, which would leave no signer to train on. Use two or more.")
        if conflicting_keys := overrides.keys() & {"data.split", "data.test_signers"}:
            raise SslrError(f"This study chooses the test signers itself. Remove --config.{min(conflicting_keys)}.")
        # SPOTER's release names no signer, so it is not downloaded as the default for a missing path.
        settings = resolve_paths(load_settings(self.config, overrides).reset("data.release"))
        dataset = settings.create_preprocessor().open_dataset(settings.data)
        clip_counts = collections.Counter(dataset.signer[compute_labeled_mask(dataset, settings.data)])
        anonymous_count = clip_counts.pop("", 0)
        signer_count, min_signer_count = len(clip_counts), max(self.folds, 2)
        if signer_count < min_signer_count:
            remedy = "Use fewer folds." if signer_count > 1 else "Fill in a 'signer' column, or use data.pattern."
            raise SslrError(
                f"This study needs labelled clips of {min_signer_count} signers, and {settings.data.path} names "
                f"{signer_count}. {remedy}"
            )
        levels = {
            str(number) if self.folds else signers[0]: {"data.test_signers": signers}
            for number, signers in enumerate(create_balanced_folds(clip_counts, self.folds or signer_count), 1)
        }
        note = f"{anonymous_count:,} labelled clips name no signer. Every fold trains on them, whoever made them."
        return Study(
            title=self.title,
            axes={"Fold" if self.folds else "Signer": levels},
            config=self.config,
            changes={"data.val_signers": 0},
            seeds=1,
            over_folds=True,
            notes=[note] if anonymous_count else (),
        )


def create_balanced_folds(clip_counts: collections.Counter[str], fold_count: int) -> list[list[str]]:
    """Groups the signers of `clip_counts` into `fold_count` folds with similar numbers of clips.

    Greedily assigns each signer, in decreasing order of clip count, to the fold with the fewest clips.
    """
    folds: list[list[str]] = [[] for _ in range(fold_count)]
    for signer in sorted(clip_counts, key=lambda signer: (-clip_counts[signer], signer)):
        min(folds, key=lambda fold: sum(clip_counts[member] for member in fold)).append(signer)
    return sorted(map(sorted, folds))
