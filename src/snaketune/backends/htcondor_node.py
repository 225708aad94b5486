"""HTCondor, as a running job sees it."""

import os
import re

from snaketune.backends.node import Node


class HTCondorNode(Node):
    def name(self) -> str:
        try:
            with open(os.environ.get("_CONDOR_MACHINE_AD", ""), errors="replace") as machine_ad:
                return "".join(re.findall(r'(?m)^Machine = "(.*)"', machine_ad.read()))
        except OSError:
            return ""
