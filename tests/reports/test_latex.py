import re
import shutil
import subprocess

import pytest

from sslr_jax.reports import latex

HEADER = ["Without", "training", "data", *(f"pooled score {column}" for column in range(14)), "unused"]
ROWS = [
    ["cycles but with 3 times the steps", "semi-supervised", "wlasl2000/top100.csv after " * 3]
    + [f"{row}.{column} ± 10.2†" for column in range(14)]
    + [""]
    for row in range(60)
]
SPECIAL_CHARACTER_ROWS = [[r"[50%_&\input{x}] #$^~<|*", "MW" * 40, "→ −1"], ["*", "", "a note " * 60]]


def test_format_table_holds_each_cell_once_and_omits_empty_columns():
    text = latex.format_table("Scores", HEADER, ROWS, key_column_count=2)
    assert sorted(re.findall(r"(\d+\.\d+) ±", text)) == sorted(cell.split()[0] for row in ROWS for cell in row[3:-1])
    assert "unused" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_format_table_compiles_without_overflow(tmp_path):
    tables = latex.format_table("A long caption. " * 20, HEADER, ROWS, key_column_count=2)
    tables += latex.format_table("100%", list("abc"), SPECIAL_CHARACTER_ROWS, key_column_count=1)
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True, input=""
    )
    assert process.returncode == 0
    assert re.findall("Overfull.*|.*too large.*", process.stdout) == []
