import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from swath.cli import app
from swath_flows import demo, pipeline, study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.prepare(Path("demo"))
    names, languages = {}, set()
    for page in PAGES:
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
            languages.add(language)
            if language == "python":
                exec(code, names)
            elif language == "sql":
                assert names["ws"].sql(code).fetchall(), code
            elif language == "yaml":
                Path("example.yaml").write_text(code)
                if "grid:" in code:
                    assert len(study.load(Path("example.yaml")).runs) in (12, 126)
                else:
                    pipeline.load(Path("example.yaml")).check_against(names["ws"])
            for line in re.findall(r"^swath (.*)", code, re.M):
                result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
                assert result.exit_code == 0 and result.output, (page.name, line, result.output)
    assert languages == {"sh", "python", "sql", "yaml"}


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                assert f"#-{anchor}\n" in target.read_text().lower().replace(" ", "-")
