"""The one exception that qdlab raises on purpose."""


class QdlabError(Exception):
    """A wrong call or an unreadable file. The message is one sentence, meant for the user."""

    def _render_traceback_(self) -> list[str]:
        # IPython prints these lines in place of a traceback through our code.
        return [f"qdlab: {self}"]
