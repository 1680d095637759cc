from pathlib import Path

import pytest

from mcpwatch.experiment.sources import files_behind

FILES = {
    "main.py": "import json, helper\nfrom pkg.a import b",
    "helper.py": "",
    "unused.py": "",
    "pkg/a.py": "",
    "pkg/deep/b.py": "",
    "state.json": "{}",
    "web/index.js": "import x from './lib/x.js'; require('../top')",
    "web/lib/x.js": "",
    "top.js": "",
    "env/bin/serve": "#!/usr/bin/python\nfrom shop.cli import main",
    "env/lib/python3.11/site-packages/shop.pth": "HERE/src",
    "src/shop/cli.py": "",
    "src/shop/node_modules/other.py": "",
}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["python", "HERE/main.py", "HERE/state.json", "HERE"], "main.py helper.py pkg/a.py pkg/deep/b.py"),
        (["proxy", "--", "sh", "-c", "exec node HERE/web/index.js;"], "web/index.js web/lib/x.js top.js"),
        (["HERE/env/bin/serve"], "env/bin/serve src/shop/cli.py"),
        (["python", "-m", "pkg.a"], "pkg/a.py pkg/deep/b.py"),
        (["uv", "--directory=HERE/src", "run", "shop"], "src/shop/cli.py"),
    ],
)
def test_the_source_behind_a_command_is_found_and_its_data_is_not(tmp_path, command, expected):
    here = tmp_path.resolve()
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace("HERE", str(here)))
    Path("env/bin/serve").chmod(0o755)
    env = {"PYTHONPATH": str(here)} if "-m" in command else {}
    found = files_behind([word.replace("HERE", str(here)) for word in command], env | {"PATH": ""})
    assert {path.relative_to(here).as_posix() for path in found} == set(expected.split())
