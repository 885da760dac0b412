"""A Griffe extension for the API reference."""

from griffe import Extension


class RequiredFields(Extension):
    """`k: int = field()` has no default, though Griffe would show it as one."""

    def on_attribute_instance(self, *, attr, **_):
        if str(attr.value) == "field()":
            attr.value = None
