"""The calls into libclang that the reader needs.

The wheel's own Python binding lacks operator kinds, initialisers and constant evaluation, and is slow to import, so
only its shared library is used.
"""

from __future__ import annotations

from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_double,
    c_int,
    c_longlong,
    c_size_t,
    c_uint,
    c_ulong,
    c_ulonglong,
    c_void_p,
    py_object,
)
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ptoasm.source.diagnostics import usage_error


class Cursor(Structure):
    _fields_ = (("kind", c_int), ("extra", c_int), ("decl", c_size_t), ("stmt", c_size_t), ("unit", c_size_t))


class Type(Structure):
    _fields_ = (("kind", c_int), ("identity", c_size_t), ("unit", c_size_t))


class Location(Structure):
    _fields_ = (("manager", c_size_t), ("options", c_size_t), ("offset", c_uint))


class Range(Structure):
    _fields_ = (("manager", c_size_t), ("options", c_size_t), ("start", c_uint), ("end", c_uint))


class String(Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class UnsavedFile(Structure):
    _fields_ = (("name", c_char_p), ("contents", c_char_p), ("length", c_ulong))


_ChildVisitor = CFUNCTYPE(c_int, Cursor, Cursor, py_object)
_FieldVisitor = CFUNCTYPE(c_int, Cursor, py_object)
_PLACE = (None, Location, POINTER(c_void_p), c_void_p, c_void_p, POINTER(c_uint))
_CURSOR_TESTS = """CXXConstructor_isDefaultConstructor
    CXXMethod_isDefaulted CXXMethod_isStatic CXXMethod_isVirtual Cursor_getNumArguments Cursor_hasAttrs
    Cursor_hasVarDeclGlobalStorage Cursor_isBitField getCursorBinaryOperatorKind getCursorUnaryOperatorKind
    Cursor_hasVarDeclExternalStorage"""
_CURSOR_LINKS = """Cursor_getVarDeclInitializer getCursorDefinition getCursorReferenced getCursorSemanticParent
    getSpecializedCursorTemplate"""
_TYPE_LINKS = "getArrayElementType getCanonicalType getPointeeType getUnqualifiedType"

# Each function's result, and then its parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_CURSOR_TESTS.split(), (c_int, Cursor)),
    **dict.fromkeys(_CURSOR_LINKS.split(), (Cursor, Cursor)),
    **dict.fromkeys(_TYPE_LINKS.split(), (Type, Type)),
    **dict.fromkeys(("getCursorType", "getCursorResultType", "getEnumDeclIntegerType"), (Type, Cursor)),
    **dict.fromkeys(("getArraySize", "Type_getSizeOf"), (c_longlong, Type)),
    **dict.fromkeys(("getAddressSpace", "isConstQualifiedType"), (c_uint, Type)),
    **dict.fromkeys(("getRangeStart", "getRangeEnd"), (Location, Range)),
    **dict.fromkeys(("getFileLocation", "getExpansionLocation"), _PLACE),
    **dict.fromkeys(("getDiagnosticSpelling", "getFileName"), (String, c_void_p)),
    **dict.fromkeys(("getNumDiagnosticsInSet", "getDiagnosticSeverity", "EvalResult_getKind"), (c_int, c_void_p)),
    **dict.fromkeys(("getDiagnosticSetFromTU", "getChildDiagnostics"), (c_void_p, c_void_p)),
    **dict.fromkeys(("disposeTranslationUnit", "EvalResult_dispose", "PrintingPolicy_dispose"), (None, c_void_p)),
    "createIndex": (c_void_p, c_int, c_int),
    "parseTranslationUnit": (c_void_p, c_void_p, c_char_p, c_void_p, c_int, c_void_p, c_uint, c_uint),
    "getTranslationUnitCursor": (Cursor, c_void_p),
    "getDiagnosticInSet": (c_void_p, c_void_p, c_uint),
    "getDiagnosticLocation": (Location, c_void_p),
    "getCString": (c_char_p, String),
    "disposeString": (None, String),
    "visitChildren": (c_uint, Cursor, _ChildVisitor, py_object),
    "Type_visitFields": (c_uint, Type, _FieldVisitor, py_object),
    "getCursorSpelling": (String, Cursor),
    "getCursorExtent": (Range, Cursor),
    "getCursorLocation": (Location, Cursor),
    "getCursorPrintingPolicy": (c_void_p, Cursor),
    "PrintingPolicy_setProperty": (None, c_void_p, c_int, c_uint),
    "getCursorPrettyPrinted": (String, Cursor, c_void_p),
    "getTypeSpelling": (String, Type),
    "getTypeDeclaration": (Cursor, Type),
    "Cursor_getArgument": (Cursor, Cursor, c_uint),
    **dict.fromkeys(("Cursor_getOffsetOfField", "getEnumConstantDeclValue"), (c_longlong, Cursor)),
    "Cursor_getTemplateArgumentKind": (c_int, Cursor, c_uint),
    "Cursor_getTemplateArgumentType": (Type, Cursor, c_uint),
    "Cursor_getTemplateArgumentValue": (c_longlong, Cursor, c_uint),
    "Cursor_Evaluate": (c_void_p, Cursor),
    "EvalResult_isUnsignedInt": (c_uint, c_void_p),
    "EvalResult_getAsUnsigned": (c_ulonglong, c_void_p),
    "EvalResult_getAsLongLong": (c_longlong, c_void_p),
    "EvalResult_getAsDouble": (c_double, c_void_p),
}


class _Library:
    """Each `clang_` function, without that prefix. The library is loaded when the first one is used."""

    _loaded: CDLL | None = None

    def __getattr__(self, name: str) -> Any:
        self._loaded = self._loaded or _load()
        function = getattr(self._loaded, f"clang_{name}")
        function.restype, *parameters = _SIGNATURES[name]
        function.argtypes = parameters
        setattr(self, name, function)
        return function


def _load() -> CDLL:
    spec = find_spec("clang")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in Path(folder, "native").glob("libclang.*"):
            return CDLL(str(path))
    raise usage_error("input", "reading C++ needs libclang, which is not installed", "run `pip install 'ptoasm[cpp]'`")


clang = _Library()
_CONTINUE = 1
_INTEGER, _FLOAT = 1, 2
_TERSE_OUTPUT = 17


def _collect_child(child: Cursor, parent: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return _CONTINUE


def _collect_field(field: Cursor, found: list[Cursor]) -> int:
    found.append(field)
    return _CONTINUE


_child_visitor, _field_visitor = _ChildVisitor(_collect_child), _FieldVisitor(_collect_field)


def children(cursor: Cursor) -> list[Cursor]:
    found: list[Cursor] = []
    clang.visitChildren(cursor, _child_visitor, found)
    return found


def fields(record: Type) -> list[Cursor]:
    found: list[Cursor] = []
    clang.Type_visitFields(record, _field_visitor, found)
    return found


def text(string: String) -> str:
    data: bytes | None = clang.getCString(string)
    clang.disposeString(string)
    return (data or b"").decode(errors="replace")


def place(location: Location, *, outermost: bool = False) -> tuple[int, int]:
    """A file's handle and a byte offset. In a macro it is where the argument was written, or else the macro's use."""
    file, offset = c_void_p(), c_uint()
    (clang.getExpansionLocation if outermost else clang.getFileLocation)(location, byref(file), None, None, offset)
    return file.value or 0, offset.value


def constant(cursor: Cursor) -> int | float | None:
    """The number that clang folds an expression or a variable to. It may overlook side effects."""
    result = clang.Cursor_Evaluate(cursor)
    if not result:
        return None
    kind, value = clang.EvalResult_getKind(result), None
    if kind == _FLOAT:
        value = clang.EvalResult_getAsDouble(result)
    elif kind == _INTEGER:
        unsigned = clang.EvalResult_isUnsignedInt(result)
        value = (clang.EvalResult_getAsUnsigned if unsigned else clang.EvalResult_getAsLongLong)(result)
    clang.EvalResult_dispose(result)
    return value


def signature(declaration: Cursor) -> str:
    """A declaration as C++, without its body."""
    policy = clang.getCursorPrintingPolicy(declaration)
    clang.PrintingPolicy_setProperty(policy, _TERSE_OUTPUT, 1)
    printed = text(clang.getCursorPrettyPrinted(declaration, policy))
    clang.PrintingPolicy_dispose(policy)
    return printed
