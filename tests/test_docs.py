"""The docs' examples, run as a reader would run them, and two more ports of notebooks that ran in Keras 3."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from conftest import DATA, ROOT, TINY, edited, write
from nbclient import NotebookClient

import repro
from repro.cli.commands import COMMANDS
from repro.cli.parser import build_parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(python|console)(?: (title|written)="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.full
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(cli, page):
    """A block with a title is a file, and a written one a command's. The lines under a command are excerpts."""
    if re.search(r"(?m)^\$ repro (port|record)", page.read_text()) and not find_spec("tensorflow"):
        pytest.skip("needs the keras extra")
    shutil.copy(ROOT / "docs" / "tutorial" / "garments.ipynb", ".")
    names = {}
    for language, role, title, text in BLOCK.findall(page.read_text()):
        if role == "written":
            assert Path(title).read_text() == text
        elif title:
            write(title, text)
            if title.startswith("test_"):
                subprocess.run([sys.executable, "-m", "pytest", "-q", title], check=True)
        elif language == "python":
            exec(text, names)
        for example in re.split(r"(?m)^\$ ", text)[1:] if language == "console" else ():
            command, *excerpts = example.splitlines()
            finished = cli(*shlex.split(command, comments=True)[1:])
            assert finished.status < 2, finished.err
            for excerpt in excerpts:
                assert " ".join(excerpt.split()) in finished.words


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), (file, anchor)
    blocks = "".join(re.findall(r"(?s)```.*?```", text)).replace("\\\n", "")
    for command in re.findall(r"(?m)^(?:\$ )?repro (.*)", blocks):
        assert build_parser().parse_args(shlex.split(command, comments=True)).command


def test_every_option_and_public_name_is_in_the_manual(cli):
    manual = "".join(page.read_text() for page in PAGES)
    helps = "".join(cli(command, "--help").out for command in COMMANDS)
    names = [*re.findall(r"--[a-z-]+[a-z]", helps), *repro.__all__, *(field.name for field in fields(repro.Fit))]
    names.remove("continues")  # `continued` sets it
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", manual))
    assert set(names) - set(re.findall(r"[\w-]+", code)) == set()


def test_every_public_name_has_help():
    for name in repro.__all__:
        value = getattr(repro, name)
        members = [member for key, member in vars(value).items() if not key.startswith("_") and callable(member)]
        for documented in [value, *(members if isinstance(value, type) else [])]:
            assert documented.__doc__, (name, documented)


def test_the_module_in_the_readme_is_the_one_that_the_tutorial_gets():
    (module,) = re.findall(r"(?s)```py\n(.*?)```", (ROOT / "README.md").read_text())
    assert module in (ROOT / "docs" / "tutorial.md").read_text()


def test_the_workflow_in_the_docs_is_the_projects_own():
    assert (ROOT / ".github" / "workflows" / "ci.yml").read_text() in (ROOT / "docs" / "ci.md").read_text()


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "mistake"),
    [("prices", ('"huber"', '"mse"')), ("reviews", ("keras.initialised(Reader())", "Reader()"))],
)
def test_two_more_notebooks(cli, name, mistake):
    assert cli("import", DATA / "ports" / f"{name}.ipynb", "--to", f"{name}.py").status == 0
    text = (DATA / "ports" / f"{name}.py").read_text()
    assert not repro.explain(write(f"{name}.py", text)).findings
    repro.assert_reproduces(f"{name}.py", seeds=20, device="cpu")
    assert repro.run(write(f"{name}.py", edited(text, *mistake)), seeds=20, device="cpu").verdict == "differs"


@pytest.mark.full
def test_in_jupyter():
    cells = [TINY, "import repro\nrepro.run(experiment, seeds=2, jobs=2)"]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, resources={"metadata": {"path": Path.cwd()}}).execute()
    outputs = notebook.cells[-1].outputs
    assert "reproduced</span>" in outputs[-1].data["text/html"] and "stream" not in [o.output_type for o in outputs]
