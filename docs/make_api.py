"""An MkDocs hook that adds every public name to api.md.

`::: hpcxai` would not do: read statically, `hpcxai.explain` is the subpackage and not the function.
"""

import inspect

from mkdocs.structure.pages import Page

import hpcxai


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != "api.md":
        return markdown
    public = {name: getattr(hpcxai, name) for name in sorted(hpcxai.__all__, key=str.lower)}
    for title, are_classes in (("Functions", False), ("Classes", True)):
        markdown += f"\n## {title}\n"
        for name, value in public.items():
            if inspect.isclass(value) == are_classes:
                markdown += f"\n::: {getattr(value, '__module__', 'hpcxai')}.{getattr(value, '__name__', name)}\n"
    return markdown
