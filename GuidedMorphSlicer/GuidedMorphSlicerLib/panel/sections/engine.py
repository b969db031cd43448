"""Installing what the worker lacks, and keeping it warm."""

from collections.abc import Callable

from GuidedMorphSlicerLib import install
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.session import Section, Task

_WATCH_MS = 50


class Engine(Section):
    message_label = "installMessage"

    def connect(self) -> None:
        self._is_missing: bool | None = None  # not known until the panel is on the screen
        self._found: set[str | None] = set()  # extras, which would take longer to look for again than some jobs do
        self._watch = self.view.timer(_WATCH_MS, lambda: self.session.attempt(self, self._look))
        self._watch.run(True)
        self.on("installButton", lambda: self._install(install.plan(repair=self._is_broken)))
        self.on("reinstallButton", lambda: self._install(install.plan(repair=True)))

    def when_installed(self, section: Section, then: Callable[[], None], extra: str | None = None) -> None:
        """Go on at once; or ask, install what is missing, and then go on. `then` is an action of `section`."""
        plan = None if self.logic.worker.ready and extra in self._found else install.plan(extra)
        if plan is None:
            self._found.add(extra)
        self._install(plan, lambda: self.session.attempt(section, then))

    def refresh(self) -> None:
        worker, trouble, details = self.logic.worker, "", ""
        if self._is_missing:
            trouble = _("GuidedMorph needs a one-time download before its first registration.")
        elif worker.failure and self._is_broken:
            trouble = _("PyTorch does not load, so GuidedMorph cannot register. Click Install to replace it.")
            details = worker.failure.details
        elif not worker.ready:
            self._watch.run(True)
        trouble = "" if self.session.task else trouble
        self.view.show_note("engineMessage", trouble, "review", details)
        self.view.set_visible("installButton", bool(trouble))
        self.view.disable("reinstallButton", self.session.why_busy)
        text = _("The engine is not running.")
        if worker.ready:
            text = _("PyTorch {version}, ready on {device}.")
            text = text.format(version=worker.ready["torch"], device=words.device(worker.ready["device"]))
        self.view.show_note("engineDetails", text)

    @property
    def _is_broken(self) -> bool:
        return self.logic.worker.failure is not None and not self.logic.worker.had_loaded

    def _look(self) -> None:
        worker = self.logic.worker
        self._watch.run(False)  # so that an error is not met again at every tick
        if self._is_missing is None:
            self._is_missing = install.plan() is not None
        worker.poll()
        if not (self._is_missing or self._is_broken):
            worker.warm()  # again after a crash, so that the next click is as quick
        if self._is_missing or worker.ready or worker.failure:
            self.session.refresh_soon()
        else:
            self._watch.run(True)

    def _install(self, plan: install.Plan | None, then: Callable[[], None] = lambda: None) -> None:
        def installed(sentence: str) -> None:
            self.logic.worker.close()  # the next one finds the new packages
            self.logic.warm()
            self._is_missing = False
            self.say(sentence, "good")
            then()

        if plan is None:
            self._is_missing = False
            then()
        elif self.view.confirm(plan.question):
            self.say("")
            job = install.start(plan)
            self.session.run(Task(self, job, lambda: (job.last_line[:200], None), installed))
        else:
            self.say(plan.declined if self._is_missing else _("Nothing was installed."))
