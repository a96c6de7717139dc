#include "base/text.h"

#include <gtest/gtest.h>

namespace strop {
namespace {

TEST(Printable, KeepsText) { EXPECT_EQ(printable("/层/\"é\" <b>{}😀"), "/层/\"é\" <b>{}😀"); }

TEST(Printable, EscapesWhatATerminalWouldActOn) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f"), "a\\x1b[2J\\x0a\\x7f");
  EXPECT_EQ(printable("\u009b\u2028"), "\\xc2\\x9b\\xe2\\x80\\xa8");
  EXPECT_EQ(printable_lines("a\n\rb"), "a\n\\x0db");
}

TEST(Printable, EscapesWhatIsNotUtf8) {
  EXPECT_EQ(printable("\xff\x80"), "\\xff\\x80");
  EXPECT_EQ(printable("\xc0\xaf"), "\\xc0\\xaf");                    // Overlong.
  EXPECT_EQ(printable("\xed\xa0\x80"), "\\xed\\xa0\\x80");           // A surrogate.
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), "\\xf4\\x90\\x80\\x80");  // Past the last character.
  EXPECT_EQ(printable("\xe5\xb1"), "\\xe5\\xb1");                    // Cut short.
}

TEST(Units, KeepThreeDigits) {
  EXPECT_EQ(format_seconds(4.2e-8), "42 ns");
  EXPECT_EQ(format_seconds(0.0123456), "12.3 ms");
  EXPECT_EQ(format_seconds(0.0009996), "1.00 ms");
  EXPECT_EQ(format_seconds(4000), "4000 s");
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(99.96e6), "100 MB");
  EXPECT_EQ(format_count(0), "0");
  EXPECT_EQ(format_count(8.178e9, "FLOP"), "8.18 GFLOP");
}

TEST(Table, AlignsByDisplayWidth) {
  Table table("<><");
  table.add_row({"卷积", "1", "x"});
  table.add_row({"\t", "200"});
  table.add_row({"a", "30", "y"});
  EXPECT_EQ(table.str(""),
            "卷积    1  x\n"
            "\\x09  200\n"
            "a      30  y\n");
}

}  // namespace
}  // namespace strop
