"""Reports a model's errors: a confusion matrix, the most confused pairs, and scores per gloss and per signer."""

import collections

import numpy as np
from etils import epath
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from sslr_jax.data.tables import encode_csv
from sslr_jax.evaluation.evaluate import SplitPredictions
from sslr_jax.reports.plots import render_png

_MAX_PLOTTED_GLOSSES = 50
_MAX_TICK_LABEL_LENGTH = 24
_NO_SIGN_LABEL = "(no sign found)"


def write_error_reports(predictions: SplitPredictions, output_directory: epath.Path, split: str) -> None:
    """Writes four CSV files and a confusion plot of `predictions` to `output_directory`, each prefixed by `split`."""
    clip_rows = zip(predictions.clip_names, predictions.glosses, predictions.predicted_glosses, strict=True)
    tables = {
        "clips": (("path", "gloss", "predicted"), clip_rows),
        "confused_pairs": (("gloss", "predicted", "clips"), count_confused_pairs(predictions)),
        "glosses": (("number", "gloss", "clips", "recall", "precision", "f1"), _build_gloss_rows(predictions)),
        "signers": (("signer", "clips", "top1"), _build_signer_rows(predictions)),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, (header, rows) in tables.items():
        (output_directory / f"{split}_{name}.csv").write_bytes(encode_csv(header, rows))
    (output_directory / f"{split}_confusion.png").write_bytes(_plot_confusion_matrix(predictions, split))


def count_confused_pairs(predictions: SplitPredictions) -> list[tuple[str, str, int]]:
    """Returns (true gloss, predicted gloss, clip count) for each error in `predictions`, most frequent first."""
    is_wrong = predictions.glosses != predictions.predicted_glosses
    pairs = zip(predictions.glosses[is_wrong], predictions.predicted_glosses[is_wrong], strict=True)
    return [
        (gloss, predicted_gloss or _NO_SIGN_LABEL, clip_count)
        for (gloss, predicted_gloss), clip_count in collections.Counter(pairs).most_common()
    ]


def _list_glosses(predictions: SplitPredictions) -> list[str]:
    return sorted({*predictions.glosses, *predictions.predicted_glosses} - {""})


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return round(numerator / denominator, 4) if denominator else None


def _build_gloss_rows(predictions: SplitPredictions) -> list[tuple[object, ...]]:
    true_counts = collections.Counter(predictions.glosses)
    predicted_counts = collections.Counter(predictions.predicted_glosses)
    correct_counts = collections.Counter(predictions.glosses[predictions.glosses == predictions.predicted_glosses])
    rows: list[tuple[object, ...]] = []
    for number, gloss in enumerate(_list_glosses(predictions), 1):
        recall = _compute_ratio(correct_counts[gloss], true_counts[gloss])
        precision = _compute_ratio(correct_counts[gloss], predicted_counts[gloss])
        f1 = _compute_ratio(2 * correct_counts[gloss], true_counts[gloss] + predicted_counts[gloss])
        rows.append((number, gloss, true_counts[gloss], recall, precision, f1))
    return rows


def _build_signer_rows(predictions: SplitPredictions) -> list[tuple[object, ...]]:
    correct_counts = collections.Counter(predictions.signers[predictions.glosses == predictions.predicted_glosses])
    clip_counts = collections.Counter(predictions.signers[predictions.signers != ""])
    return [
        (signer, clip_count, _compute_ratio(correct_counts[signer], clip_count))
        for signer, clip_count in clip_counts.most_common()
    ]


def _plot_confusion_matrix(predictions: SplitPredictions, split: str) -> bytes:
    """Plots the confusion matrix of up to `_MAX_PLOTTED_GLOSSES` glosses, preferring the most confused ones."""
    glosses = _list_glosses(predictions)
    confused_glosses = [
        gloss for pair in count_confused_pairs(predictions) for gloss in pair[:2] if gloss != _NO_SIGN_LABEL
    ]
    plotted_glosses = sorted(list(dict.fromkeys(confused_glosses + glosses))[:_MAX_PLOTTED_GLOSSES])
    plotted_count = len(plotted_glosses)
    index_by_gloss = {gloss: index for index, gloss in enumerate(plotted_glosses)}
    counts = np.zeros((plotted_count, plotted_count), int)
    for gloss, predicted_gloss in zip(predictions.glosses, predictions.predicted_glosses, strict=True):
        if gloss in index_by_gloss and predicted_gloss in index_by_gloss:
            counts[index_by_gloss[gloss], index_by_gloss[predicted_gloss]] += 1
    fractions = counts / np.array([max(1, (predictions.glosses == gloss).sum()) for gloss in plotted_glosses])[:, None]

    side_inches = 3.5 + 0.16 * plotted_count
    figure = Figure((side_inches + 1, side_inches), layout="constrained")
    axes = figure.subplots()
    heatmap = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(heatmap, shrink=0.6, label="fraction of the gloss's clips")
    for row, column in np.argwhere(counts).tolist():
        color = "white" if fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=7, color=color)
    tick_labels = _format_tick_labels(plotted_glosses, glosses)
    axes.set_xticks(range(plotted_count), tick_labels, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(plotted_count), tick_labels, fontsize=8, parse_math=False)
    title = f"{split}: {len(predictions.glosses):,} clips"
    if plotted_count < len(glosses):
        title += f"\nthe {plotted_count} most confused of {len(glosses)} glosses"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return render_png(figure)


def _format_tick_labels(plotted_glosses: list[str], all_glosses: list[str]) -> list[str]:
    """Truncates each gloss. One with a character that the font lacks is replaced by its number in the gloss table."""
    code_points = get_font(findfont("DejaVu Sans")).get_charmap()
    return [
        gloss[:_MAX_TICK_LABEL_LENGTH]
        if all(ord(character) in code_points for character in gloss)
        else f"no. {all_glosses.index(gloss) + 1}"
        for gloss in plotted_glosses
    ]
