"""The Modal back end and its options."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from onceward.base.errors import ConfigurationError
from onceward.base.extras import require_extra
from onceward.definitions.effects import ToolError
from onceward.sandbox.backend import Backend, SandboxJob, SandboxOutcome, interrupted_before_start
from onceward.sandbox.modal.deadlines import CallFailedError, CancelledCallError, DeadlineRunner
from onceward.sandbox.modal.hosts import split_hosts

if TYPE_CHECKING:
    import modal


_OPTIONS = {
    "app": (r"[A-Za-z0-9._-]{1,64}", "onceward-sandboxes"),
    "image": (r"\w[\w.:/@-]*", "python:3.13-slim"),
    "region": (r"[a-z][a-z0-9-]*", "eu"),
}


class Modal(Backend):
    """Runs code in a Modal sandbox. What is not given here comes from ONCEWARD_MODAL_IMAGE, _APP and _REGION.

    Args:
        image: A name in a public registry, or a `modal.Image`. It needs `python`, `sh`, `tar` and coreutils.
            The sandbox's packages are added to it with pip.
        app: The Modal app that the sandboxes belong to. It is created on first use.
        region: Where they run. By default anywhere.
    """

    def __init__(
        self, *, image: "str | modal.Image | None" = None, app: str | None = None, region: str | None = None
    ) -> None:
        require_extra("modal", "modal", "A sandbox on Modal")
        self._given = {"image": image, "app": app, "region": region}
        self._image: modal.Image | None = None
        # Whoever has an Image has imported the client.
        if "modal" in sys.modules and isinstance(image, sys.modules["modal"].Image):
            self._image, self._given["image"] = image, None
        self.check((), ())

    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        split_hosts(hosts)
        for name in _OPTIONS:
            self._option(name)

    @contextmanager
    def run(self, job: SandboxJob) -> Iterator[SandboxOutcome]:
        from onceward.sandbox.modal.client import ModalApp, SupervisorChannel

        image = self._image or self._option("image") or _OPTIONS["image"][1]
        with closing(DeadlineRunner()) as wait, ExitStack() as stack:
            try:
                sandbox = stack.enter_context(ModalApp(self._app, wait).sandbox(job, image, self._option("region")))
                channel = stack.enter_context(closing(SupervisorChannel(sandbox, job, wait)))
                channel.load()
            except CancelledCallError:
                outcome = interrupted_before_start()
            except CallFailedError as error:
                raise ToolError(f"Modal could not start a sandbox, so nothing ran. {error}", retry=True) from error
            else:
                outcome = channel.run()
            yield outcome

    def end_orphans(self, orphaned: Callable[[str, str], bool]) -> None:
        from onceward.sandbox.modal.client import ModalApp

        with closing(DeadlineRunner()) as wait:
            ModalApp(self._app, wait).end_orphans(orphaned)

    @property
    def _app(self) -> str:
        return self._option("app") or _OPTIONS["app"][1]

    def _option(self, name: str) -> str | None:
        """Read at each use, since `.env` is loaded after a sandbox is declared."""
        source, value = f"Modal's {name}", self._given[name]
        if value is None:
            source = f"ONCEWARD_MODAL_{name.upper()}"
            if not (value := os.environ.get(source, "").strip()):
                return None
        pattern, example = _OPTIONS[name]
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ConfigurationError(f"{source} is {value!r:.80}. Give a name like {example!r}.")
        return value
