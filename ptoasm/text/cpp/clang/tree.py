"""Clang's syntax tree, as Python objects that ask libclang each question once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from ptoasm.machine import dtypes
from ptoasm.machine.dtypes import DType
from ptoasm.source.text import Span
from ptoasm.text.cpp.clang import kinds, libclang
from ptoasm.text.cpp.clang.files import ParsedFile
from ptoasm.text.cpp.clang.kinds import Category, Kind
from ptoasm.text.cpp.clang.libclang import Cursor, Location, clang


class CType:
    """A C++ type, without its aliases. There is one object for each."""

    def __init__(self, tree: Tree, handle: libclang.Type) -> None:
        self.tree, self.handle = tree, handle
        # libclang has a number for `__bf16`, but does not use it.
        self._kind = (
            kinds.BF16_TYPE if handle.kind == kinds.UNEXPOSED_TYPE and str(self).endswith("__bf16") else handle.kind
        )
        self.category = kinds.CATEGORIES.get(self._kind, Category.OTHER)
        self.is_enum = handle.kind == kinds.ENUM_TYPE
        self.is_scalar = self.category in (Category.NUMBER, Category.POINTER)

    def __str__(self) -> str:
        return libclang.text(clang.getTypeSpelling(self.handle))

    @cached_property
    def plain(self) -> CType:
        """The type without qualifiers."""
        return self.tree.type(clang.getUnqualifiedType(self.handle))

    @cached_property
    def dtype(self) -> DType:
        """How a scalar of this type is held. A pointer is an unsigned number."""
        if self.is_enum:
            return self.tree.type(clang.getEnumDeclIntegerType(self.declaration.cursor)).dtype
        return kinds.NUMBER_TYPES.get(self._kind, dtypes.UI64)

    @cached_property
    def target(self) -> CType:
        """What a pointer points to, a reference refers to, or an array holds."""
        link = clang.getArrayElementType if self.category is Category.ARRAY else clang.getPointeeType
        return self.tree.type(link(self.handle))

    @cached_property
    def length(self) -> int:
        return int(clang.getArraySize(self.handle))

    @cached_property
    def size(self) -> int:
        """In bytes. `void` counts as one."""
        return max(int(clang.Type_getSizeOf(self.handle)), 1)

    @cached_property
    def address_space(self) -> int:
        return int(clang.getAddressSpace(self.handle))

    @cached_property
    def is_const(self) -> bool:
        return bool(clang.isConstQualifiedType(self.handle))

    @cached_property
    def declaration(self) -> Node:
        return self.tree.node(clang.getTypeDeclaration(self.handle))

    @cached_property
    def library_name(self) -> str | None:
        """The name of a class or an enumeration that our header declares."""
        is_named = self.is_enum or self.category is Category.RECORD
        return self.declaration.name if is_named and self.declaration.in_header else None

    @cached_property
    def fields(self) -> list[Node]:
        return [self.tree.node(cursor) for cursor in libclang.fields(self.handle)]

    def field(self, name: str) -> Node | None:
        return next((field for field in self.fields if field.name == name), None)

    def value_argument(self, position: int) -> int:
        """One of a class's template arguments."""
        return int(clang.Cursor_getTemplateArgumentValue(self.declaration.cursor, position))

    def type_argument(self, position: int) -> CType:
        return self.tree.type(clang.Cursor_getTemplateArgumentType(self.declaration.cursor, position))

    def enumerator(self, value: int) -> str | None:
        members = (member for member in self.declaration.children if member.kind == Kind.ENUMERATOR)
        return next((m.name for m in members if clang.getEnumConstantDeclValue(m.cursor) == value), None)


class Node:
    """A declaration, a statement or an expression. There is one object for each."""

    def __init__(self, tree: Tree, cursor: Cursor) -> None:
        self.tree, self.cursor = tree, cursor
        self.kind: int = cursor.kind
        self.is_expression = Kind.IMPLICIT <= self.kind < Kind.ATTRIBUTED or self.kind == Kind.BIT_CAST

    @cached_property
    def children(self) -> list[Node]:
        return [self.tree.node(cursor) for cursor in libclang.children(self.cursor)]

    @cached_property
    def operands(self) -> list[Node]:
        """The children that are expressions. Template arguments come before the true operands."""
        return [child for child in self.children if child.is_expression]

    def descendants(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    @cached_property
    def name(self) -> str:
        return libclang.text(clang.getCursorSpelling(self.cursor))

    @cached_property
    def type(self) -> CType:
        if self.kind == Kind.BIT_CAST:
            # libclang takes this one expression for a statement, which has no type.
            return self.tree.type(
                clang.getCursorType(Cursor(Kind.IMPLICIT, 0, self.cursor.decl, self.cursor.stmt, self.cursor.unit))
            )
        return self.tree.type(clang.getCursorType(self.cursor))

    @cached_property
    def result_type(self) -> CType:
        return self.tree.type(clang.getCursorResultType(self.cursor))

    def _linked(self, link: str) -> Node | None:
        cursor = getattr(clang, link)(self.cursor)
        return None if cursor.kind in kinds.INVALID else self.tree.node(cursor)

    @cached_property
    def referenced(self) -> Node | None:
        """The declaration that an expression names; for a variable or a function, its definition if it has one."""
        found = self._linked("getCursorReferenced")
        return (found and found is not self and (found._linked("getCursorDefinition") or found)) or None

    @cached_property
    def parent(self) -> Node:
        return self.tree.node(clang.getCursorSemanticParent(self.cursor))

    @cached_property
    def pattern(self) -> Node | None:
        """The template, or the member of one, that this declaration is made from."""
        found = self._linked("getSpecializedCursorTemplate")
        return found and (found._linked("getCursorDefinition") or found)

    @cached_property
    def initialiser(self) -> Node | None:
        """That of a variable or a field, or the default of a parameter."""
        if self.kind != Kind.FIELD:
            found = self._linked("Cursor_getVarDeclInitializer")
            return found if found and found.is_expression else None
        last = self.operands[-1] if self.operands else None
        return (
            last if last and clang.getCursorExtent(last.cursor).end == clang.getCursorExtent(self.cursor).end else None
        )

    @cached_property
    def arguments(self) -> list[Node]:
        """The arguments of a call, or the parameters of a function."""
        count = clang.Cursor_getNumArguments(self.cursor)
        return [self.tree.node(clang.Cursor_getArgument(self.cursor, position)) for position in range(count)]

    @cached_property
    def body(self) -> Node | None:
        last = self.children[-1] if self.children else None
        return last if last and last.kind == Kind.BLOCK else None

    @cached_property
    def operator(self) -> str:
        if self.kind == Kind.UNARY:
            return kinds.UNARY_OPERATORS[int(clang.getCursorUnaryOperatorKind(self.cursor))]
        return kinds.BINARY_OPERATORS[int(clang.getCursorBinaryOperatorKind(self.cursor))]

    @cached_property
    def constant(self) -> int | float | None:
        return libclang.constant(self.cursor)

    @cached_property
    def annotations(self) -> set[str]:
        children = self.children if clang.Cursor_hasAttrs(self.cursor) else ()
        return {child.name for child in children if child.kind == Kind.ANNOTATION}

    @cached_property
    def is_static(self) -> bool:
        """Whether a method needs no object, or a variable outlives its block."""
        if self.kind == Kind.VARIABLE:
            return bool(clang.Cursor_hasVarDeclGlobalStorage(self.cursor) == 1)
        return self.kind == Kind.FUNCTION or bool(clang.CXXMethod_isStatic(self.cursor))

    @cached_property
    def is_constexpr(self) -> bool:
        return (self.in_header and self.constant is not None) or bool(
            self.span and "constexpr" in self.span.text.partition("=")[0]
        )

    @cached_property
    def is_external(self) -> bool:
        return bool(clang.Cursor_hasVarDeclExternalStorage(self.cursor) == 1)

    @cached_property
    def is_defaulted(self) -> bool:
        return bool(clang.CXXMethod_isDefaulted(self.cursor))

    @cached_property
    def is_default_constructor(self) -> bool:
        return bool(clang.CXXConstructor_isDefaultConstructor(self.cursor))

    @cached_property
    def is_virtual(self) -> bool:
        return bool(clang.CXXMethod_isVirtual(self.cursor))

    @cached_property
    def is_bit_field(self) -> bool:
        return bool(clang.Cursor_isBitField(self.cursor))

    @cached_property
    def byte_offset(self) -> int:
        return int(clang.Cursor_getOffsetOfField(self.cursor)) // 8

    @cached_property
    def instance_name(self) -> str:
        """A function's name with its template arguments, as a user would write them."""
        found = self.pattern and re.search(rf"\b{re.escape(self.name)}<", printed := libclang.signature(self.cursor))
        if not found:
            return self.name
        depth = 0
        for mark in re.finditer("[<>]", printed[found.start() :]):
            if not (depth := depth + (1 if mark[0] == "<" else -1)):
                break
        name = re.sub(r"\b(\d+)[UL]+\b|pto::", r"\1", printed[found.start() :][: mark.end()])
        return re.sub("|".join(_USUAL_NAMES), lambda match: _USUAL_NAMES[match[0].strip()], name)

    @cached_property
    def template_numbers(self) -> list[tuple[Node, int]]:
        """The integer parameters of the template that a function is made from, with their values."""
        template = self.pattern if self.pattern and self.pattern.kind == Kind.FUNCTION_TEMPLATE else None
        parameters = [
            child for child in (template.children if template else ()) if child.kind in kinds.TEMPLATE_PARAMETERS
        ]
        return [
            (parameter, int(clang.Cursor_getTemplateArgumentValue(self.cursor, position)))
            for position, parameter in enumerate(parameters)
            if clang.Cursor_getTemplateArgumentKind(self.cursor, position) == kinds.INTEGRAL_ARGUMENT
        ]

    @cached_property
    def in_header(self) -> bool:
        return self.tree.locate(clang.getCursorLocation(self.cursor), outermost=True) is None

    @cached_property
    def span(self) -> Span | None:
        """Its place in the user's files."""
        extent = clang.getCursorExtent(self.cursor)
        ends = clang.getRangeStart(extent), clang.getRangeEnd(extent)
        start, end = map(self.tree.locate, ends)
        if not start or not end or start.source is not end.source or start.start >= end.start:
            start = self.tree.locate(ends[0], outermost=True)
            return start and word_at(start)
        return start._replace(end=end.start)

    @cached_property
    def name_span(self) -> Span | None:
        place = self.tree.locate(clang.getCursorLocation(self.cursor))
        return place and word_at(place)


_USUAL_NAMES = {
    **{"_Float16": "half", "__bf16": "bfloat16_t", "unsigned char": "uint8_t", "signed char": "int8_t"},
    **{"unsigned short": "uint16_t", "unsigned int": "uint32_t", "unsigned long": "uint64_t"},
}
_WORD = re.compile(r"\w+|.|")


def word_at(place: Span) -> Span:
    word = _WORD.match(place.source.text, place.start)
    return place._replace(end=word.end() if word else place.start)


class Tree:
    """A translation unit."""

    def __init__(self, unit: int, files: Mapping[str, ParsedFile]) -> None:
        self.unit, self._files = unit, files
        self._by_handle: dict[int, ParsedFile | None] = {0: None}
        self._nodes: dict[tuple[int, ...], Node] = {}
        self._types: dict[int, CType] = {}
        self.root = Node(self, clang.getTranslationUnitCursor(unit))
        self._dispose = clang.disposeTranslationUnit

    def __del__(self) -> None:
        self._dispose(self.unit)

    def node(self, cursor: Cursor) -> Node:
        kind = cursor.kind
        key = (kind, cursor.stmt) if Kind.IMPLICIT <= kind <= Kind.BIT_CAST else (kind, cursor.decl)
        if Kind.BASE - 4 <= kind <= Kind.CAPTURE:
            return Node(self, cursor)  # A reference, whose place is part of its identity.
        return self._nodes.get(key) or self._nodes.setdefault(key, Node(self, cursor))

    def type(self, handle: libclang.Type) -> CType:
        found = self._types.get(handle.identity)
        if found is None:
            canonical = clang.getCanonicalType(handle)
            found = self._types.get(canonical.identity) or CType(self, canonical)
            self._types[handle.identity] = self._types[canonical.identity] = found
        return found

    def locate(self, location: Location, *, outermost: bool = False) -> Span | None:
        """An empty span at that place, unless it lies in our header."""
        handle, offset = libclang.place(location, outermost=outermost)
        if handle not in self._by_handle:
            self._by_handle[handle] = self._files.get(libclang.text(clang.getFileName(handle)))
        file = self._by_handle[handle]
        return Span(file.source, at := file.original(offset), at) if file else None

    @cached_property
    def declarations(self) -> list[Node]:
        """The user's declarations outside any class or function."""

        def within(scope: Node) -> Iterator[Node]:
            for node in scope.children:
                if not node.in_header:
                    yield from within(node) if node.kind in (Kind.NAMESPACE, Kind.LINKAGE) else (node,)

        return list(within(self.root))
