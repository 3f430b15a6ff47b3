"""tools/public_names.py on a small library. ./run lint runs this, with tools/ on Python's path."""

import tempfile
import unittest
from pathlib import Path

from public_names import declared, documented, used

LIBRARY = """
namespace canon {
namespace detail {
struct Base { int inherited; };
struct Hidden {};
}
struct Gla : detail::Base {
  enum class Kind { Fast, Slow };
  int heads, width;
  detail::Hidden internal() const;
 private:
  int secret;
};
template <class T> struct Box { T get() const; T width; };
inline void commented() {}
namespace presets { using Gla = canon::Gla; }
}
"""
PROGRAM = """
#include "library.hpp"
// canon::commented(), presets::Gla and gla.inherited
const char* text = "canon::commented()";
int use(canon::Gla gla, canon::Box<int> box) { return gla.heads + box.width + int(canon::Gla::Kind::Fast); }
"""
FLAGS = ["-std=c++20"]


class PublicNames(unittest.TestCase):
    def test_only_a_use_of_the_declaration_itself_counts(self) -> None:
        with tempfile.TemporaryDirectory() as directory:
            header, program = Path(directory) / "library.hpp", Path(directory) / "program.cpp"
            header.write_text(LIBRARY)
            program.write_text(PROGRAM)
            names, uses = declared([header], FLAGS), used(program, FLAGS)
        self.assertEqual(names.in_namespaces - uses, {"commented", "presets::Gla"})
        self.assertEqual(names.members - uses, {"Box::get", "Gla::Kind::Slow", "Gla::width", "detail::Base::inherited"})

    def test_a_name_in_the_docs_stands_for_one_declaration(self) -> None:
        names = {"Gla", "Copy", "presets::Llama", "presets::Gla", "tasks::Copy"}
        self.assertEqual(documented("| `Gla` | a mixer |", names), {"Gla"})
        self.assertEqual(documented("| `presets::Llama`, `Gla` | models |", names), {"presets::Llama", "presets::Gla"})
        self.assertEqual(documented("## Tasks, in `canon::tasks`\n| `Copy` | a task |", names), {"tasks::Copy"})


if __name__ == "__main__":
    unittest.main()
