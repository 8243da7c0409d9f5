import pytest

from sslr_jax.cli.parser import parse_arguments


@pytest.mark.parametrize("command", [["train"], ["study", "labels"]])
def test_parse_arguments_converts_short_flags_to_settings(command):
    short_flags = (
        "--init base --tier Gloss data/ --pattern {label} --columns label=Wort,split= --media a --layout b --fps 60"
    )
    settings = {
        "data.path": "data/",
        "init.checkpoint": "base",
        "data.tier": "Gloss",
        "data.pattern": "{label}",
        "data.columns": "label=Wort,split=",
        "data.media": "a",
        "data.layout": "b",
        "data.fps": "60.0",
    }
    long_flags = [f"--config.{name}={value}" for name, value in settings.items()]
    assert parse_arguments([*command, *short_flags.split()]) == parse_arguments([*command, *long_flags])


def test_train_uses_custom_config_and_clears_checkpoint_for_init_none():
    args = parse_arguments(["train", "--init", "none"])
    assert args.config == "custom"
    assert args.overrides == {"init.checkpoint": ""}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("predict base a.mp4 --treshold=0", "unknown flag --treshold. Did you mean --threshold?"),
        ("train data/ --work-dir runs/1", "unknown flag --work-dir. Did you mean --workdir?"),
        ("train one/ two/", "unexpected argument 'two/'"),
        ("train one/ --config.data.path=two/", "data.path is given twice"),
        ("inspect data/ --config.seed=1", "takes no --config flags"),
    ],
)
def test_parse_arguments_prints_subcommand_usage_for_invalid_argument(command_line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(command_line.split())
    error = capsys.readouterr().err
    assert error.startswith(f"usage: sslr {command_line.split()[0]} ")
    assert message in error
