"""A task's verifier: a rubric, a workspace, and the installed `hemra grade` run on them."""

import json
import os
import textwrap

from .peers import REWARDKIT, peer_environment
from .project import Project
from .provider import KEY
from .trials import write


def rewardkit_with_extras():
    """The `bin` folder of one environment for every test that needs rewardkit's extras or its LiteLLM."""
    return peer_environment(REWARDKIT, "pillow", "openpyxl", "typesafe-sdk", "boto3", "msgspec")


class Verifier(Project):
    def __init__(self, folder, provider):
        super().__init__(folder, provider)
        self.tests, self.app, self.logs = folder / "tests", folder / "app", folder / "logs"
        self.app.mkdir()
        self.env |= {"TYPESAFE_API_KEY": KEY, "TYPESAFE_BASE_URL": provider.origin}
        self.env |= {name: os.environ[name] for name in ("SSL_CERT_FILE", "TMPDIR") if name in os.environ}

    def rubric(self, name, text):
        return write(self.tests / name, textwrap.dedent(text))

    def checks(self, text, name="checks.py"):
        return self.rubric(name, "import rewardkit as rk\nfrom rewardkit import criterion\n" + textwrap.dedent(text))

    def model(self, options="", criteria=None, judge="openai/gpt-5.5", name="quality.toml"):
        criteria = criteria or '[[criterion]]\nname = "correct"\ndescription = "Is it correct?"'
        named = f'judge = "{judge}"' if judge else ""
        return self.rubric(name, f"[judge]\n{named}\n{textwrap.dedent(options)}\n{textwrap.dedent(criteria)}\n")

    def file(self, name, content):
        return write(self.app / name, content)

    def grade(self, *args, code=0):
        places = ("--workspace", self.app, "--output", self.logs / "reward.json")
        result = self.hemra("grade", self.tests, *args, *places, code=code)
        assert (self.logs / "reward.json").exists() == (code == 0)
        return result

    @property
    def rewards(self):
        return json.loads((self.logs / "reward.json").read_text())

    @property
    def details(self):
        return json.loads((self.logs / "reward-details.json").read_text())

    @property
    def criteria(self):
        """Of a rubric that is one file, by name."""
        return {criterion["name"]: criterion for criterion in self.details["reward"]["criteria"]}

    def values(self):
        self.grade()
        return [criterion["value"] for criterion in self.details["reward"]["criteria"]]
