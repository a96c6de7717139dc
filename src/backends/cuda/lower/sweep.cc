#include "backends/cuda/lower/sweep.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/math/wide.h"

namespace strop::cuda {
namespace {

// Up to this many packs of a line stay in a thread's registers from one pass to the next.
constexpr int64_t kResidentSteps = 4;
// A thread does a line of this length alone, if its neighbours have the neighbouring lines.
constexpr int64_t kShortLine = 9;
constexpr int kLargestTeam = 512;

int power_of_two_from(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

/// A sweep with its shape taken apart, and what it gives.
struct Job : Sweep {
  Job(const Sweep& sweep, Term term, bool by_element)
      : Sweep(sweep), result(std::move(term)), is_by_element(by_element), kept(x->shape), reduced(kept.size(), 1) {
    for (const int64_t axis : axes) std::swap(kept[axis], reduced[axis]);
  }

  Term result;
  bool is_by_element;
  /// Both have the rank of `x`.
  Shape kept;
  Shape reduced;
};

/// Who does what. A thread takes packs of `lanes` elements that are neighbours in memory, and a team shares a line.
struct Division {
  Division(const Planner& p, const Job& job) {
    const Formula& x = *job.x;
    Ints order = x.order;
    std::erase_if(order, [&](int64_t axis) { return x.shape[axis] == 1; });
    is_along = !order.empty() && job.reduced[order.back()] > 1;
    // A pack that crosses the end of an axis makes each lane find its own position, unless memory is dense.
    const bool is_flat = x.view && x.view->is_dense(x.order) && job.operands.empty();
    int64_t run = 1;
    for (auto axis = order.rbegin(); axis != order.rend() && (is_flat || run == 1); ++axis) {
      if ((job.kept[*axis] == 1) != is_along) break;
      run *= x.shape[*axis];
    }
    lanes = std::min(8, 16 / static_cast<int>(size_of(x.view ? x.view->dtype : p.storage_type(x))));
    while (run % lanes != 0) lanes /= 2;
    line_packs = element_count(job.kept) / lines_in_pack();
    packs = job.length() / (is_along ? lanes : 1);

    const int multiprocessors = p.chip().multiprocessors;
    const int64_t team_to_fill_chip = int64_t{multiprocessors} * 512 / line_packs;
    if (is_along) {
      const int64_t wanted = std::max({ceil_div(packs, kResidentSteps), team_to_fill_chip, int64_t{4}});
      team = power_of_two_from(std::min(wanted, packs), kLargestTeam);
      threads = std::max(team, 128);
    } else {
      // Eight neighbours read a whole cache line.
      const int most = threads / power_of_two_from(line_packs, 8);
      team = packs <= kShortLine ? 1 : power_of_two_from(std::min(team_to_fill_chip, packs / 2), most);
      width = std::min(threads / team, 32);
    }
    blocks = ceil_div(line_packs, threads / team);
    // Each pass is then a kernel, which only a long line repays.
    if (blocks < multiprocessors && steps() >= 4 * kResidentSteps)
      parts = power_of_two_from(std::min(2 * multiprocessors / blocks, steps() / kResidentSteps), 256);
  }

  int lines_in_pack() const { return is_along ? 1 : lanes; }
  int64_t steps() const { return ceil_div(packs, team); }
  bool is_resident() const { return steps() <= kResidentSteps; }
  std::string name() const {
    return fmt::format("{} by {}{}", is_along ? "rows" : "columns", team, parts > 1 ? ", split" : "");
  }

  /// Whether a pack lies along one line. Otherwise it has an element of each of several.
  bool is_along;
  int lanes;
  int64_t line_packs;
  /// In one line.
  int64_t packs;
  int threads = 256;
  int team;
  /// How many neighbouring threads belong to different teams.
  int width = 1;
  int64_t blocks;
  /// How many blocks share a line.
  int parts = 1;
};

/// Writes one kernel of a job.
class Writer {
 public:
  Writer(const Planner& p, const Job& job, const Division& division)
      : code_(p.code()), job_(job), by_(division), totals_(by_.lines_in_pack()) {
    code_.include("sweep.cuh");
    code_.lanes = by_.lanes;
  }

  /// The totals of the first folds come from `earlier`. With `next` it does its part of one more fold, and stores that
  /// there. Without, it does all that is left.
  Launch write(std::span<const View> earlier, const View* next, const Epilogue& epilogue) && {
    code_.function("void run()", [&] {
      find_place();
      for (const View& partials : earlier) gather(partials);
      if (next != nullptr) return store_partials(*next);
      if (job_.is_by_element && by_.steps() == 1) load_operands();
      while (folds_done() < job_.folds.size()) fold_elements();
      job_.is_by_element ? write_elements(epilogue) : write_lines(epilogue);
    });
    const int parts = next != nullptr || job_.is_by_element ? by_.parts : 1;
    return std::move(code_).finish({.blocks = {by_.blocks, parts, 1}, .threads = by_.threads});
  }

 private:
  /// Takes the positions of a pack, and the condition that it is the thread's own.
  using Visit = std::function<void(const std::vector<Position>&, const std::string&)>;

  size_t folds_done() const { return totals_[0].size(); }

  // A thread past the end repeats the last line or pack, so that it may load, and take part in barriers.
  Index clamped(const std::string& index, int64_t count) {
    return code_.index(fmt::format("smaller<Idx>({}, {})", index, number(count - 1)), count);
  }

  void find_place() {
    code_.line("const Idx member = threadIdx.x / {} % {};", by_.width, by_.team);
    code_.line("const Idx line = Idx(blockIdx.x) * {} + Idx(threadIdx.x / {} * {} + threadIdx.x % {});",
               by_.threads / by_.team, by_.team * by_.width, by_.width, by_.width);
    code_.line("const bool has_line = line < {};", number(by_.line_packs));
    first_line_ = clamped("line", by_.line_packs) * by_.lines_in_pack();
  }

  Position start_of(int line) const { return position_of(first_line_ + line, job_.kept, job_.x->order); }

  std::vector<Position> positions_in(const Index& pack) const {
    std::vector<Position> positions;
    for (int lane = 0; lane < by_.lanes; ++lane) {
      Position& at = positions.emplace_back(start_of(by_.is_along ? 0 : lane));
      const Position within = position_of(by_.is_along ? pack * by_.lanes + lane : pack, job_.reduced, job_.x->order);
      for (const int64_t axis : job_.axes) at[axis] = within[axis];
    }
    return positions;
  }

  /// The steps of a resident line are written in one scope, where a later pass finds what an earlier one computed.
  void for_each_pack(const Visit& visit) {
    if (!by_.is_resident()) {
      code_.line("#pragma unroll {}", by_.team == 1 && by_.packs <= kShortLine ? kShortLine : kResidentSteps);
      const std::string first = by_.parts == 1 ? "member" : fmt::format("member + blockIdx.y * {}", by_.team);
      return code_.loop(
          by_.packs, [&](const Index& pack) { visit(positions_in(pack), {}); }, first, by_.team * by_.parts);
    }
    for (int64_t first = 0; first < by_.packs; first += by_.team) {
      const std::string pack = fmt::format("member + {}", first);
      if (first + by_.team <= by_.packs) {
        visit(positions_in(code_.index(pack, by_.packs)), {});
      } else {
        visit(positions_in(clamped(pack, by_.packs)), fmt::format("{} < {}", pack, number(by_.packs)));
      }
    }
  }

  Element element(const std::vector<Position>& pack, int lane) {
    return {job_.x->at(code_, pack[lane]), pack[lane], totals_[by_.is_along ? 0 : lane]};
  }

  /// So that their latency passes while the folds run.
  void load_operands() {
    for_each_pack([&](const std::vector<Position>& pack, const std::string&) {
      for (const Expr& operand : job_.operands) {
        for (const Position& at : pack) operand->at(code_, at);
      }
    });
  }

  /// Does the next fold over the terms that `add_terms` adds.
  void fold(const std::function<void()>& add_terms) {
    const size_t serial = folds_done();
    const Fold& next = job_.folds[serial];
    std::string identities;
    for (size_t line = 0; line < totals_.size(); ++line) identities += next.identity.text + ", ";
    code_.line("{} totals{}[] = {{{}}};", type_name(next.identity.dtype), serial, identities);
    add_terms();
    code_.line("share_totals<{0}, {1}, {2}, {3}, {4}>(totals{4});", next.how, by_.threads, by_.team, by_.width, serial);
    for (size_t line = 0; line < totals_.size(); ++line)
      totals_[line].push_back({fmt::format("totals{}[{}]", serial, line), next.identity.dtype});
  }

  void add_term(int line, const Scalar& term, const std::string& condition = {}) {
    const Fold& next = job_.folds[folds_done()];
    code_.line("{0}totals{1}[{2}] = {3}::of(totals{1}[{2}], {4});", condition.empty() ? "" : "if (" + condition + ") ",
               folds_done(), line, next.how, code_.convert(term, next.identity.dtype).text);
  }

  void fold_elements() {
    fold([&] {
      for_each_pack([&](const std::vector<Position>& pack, const std::string& is_own) {
        for (int lane = 0; lane < by_.lanes; ++lane)
          add_term(by_.is_along ? 0 : lane, job_.folds[folds_done()].term(code_, element(pack, lane)), is_own);
      });
    });
  }

  void gather(const View& partials) {
    const auto add_part = [&](const Index& part) {
      for (int line = 0; line < by_.lines_in_pack(); ++line)
        add_term(line, code_.load(partials, {part, first_line_ + line}));
    };
    const int lanes = std::exchange(code_.lanes, by_.lines_in_pack());
    fold([&] { code_.loop(by_.parts, add_part, "member", by_.team); });
    code_.lanes = lanes;
  }

  void store_partials(const View& partials) {
    fold_elements();
    code_.block("if (has_line && member == 0)", [&] {
      for (int line = 0; line < by_.lines_in_pack(); ++line)
        code_.store(partials, {code_.index("blockIdx.y", by_.parts), first_line_ + line}, totals_[line].back());
    });
  }

  void write_lines(const Epilogue& epilogue) {
    code_.block("if (has_line && member == 0)", [&] {
      std::vector<Scalar> results;
      for (int line = 0; line < by_.lines_in_pack(); ++line)
        results.push_back(job_.result(code_, {{}, start_of(line), totals_[line]}));
      epilogue.write(code_, first_line_, results);
    });
  }

  void write_elements(const Epilogue& epilogue) {
    const Ints strides = strides_in_order(job_.x->shape, job_.x->order);
    code_.line("if (!has_line) return;");
    for_each_pack([&](const std::vector<Position>& pack, const std::string& is_own) {
      if (!is_own.empty()) code_.line("if (!({})) return;", is_own);
      std::vector<Scalar> results;
      for (int lane = 0; lane < by_.lanes; ++lane) results.push_back(job_.result(code_, element(pack, lane)));
      epilogue.write(code_, offset_at(pack[0], strides), results);
    });
  }

  Code code_;
  const Job& job_;
  const Division& by_;
  Index first_line_;
  /// For each of the thread's lines, and each fold that is done.
  std::vector<std::vector<Scalar>> totals_;
};

Candidate kernels_for(Planner& p, const Job& job, const Division& division, const Epilogue& epilogue) {
  Candidate candidate;
  std::vector<View> partials;
  for (size_t i = 0; division.parts > 1 && i < job.folds.size(); ++i) {
    const View next = p.allocate(job.folds[i].identity.dtype, {division.parts, element_count(job.kept)});
    candidate.launches.push_back(Writer(p, job, division).write(partials, &next, epilogue));
    partials.push_back(next);
  }
  candidate.launches.push_back(Writer(p, job, division).write(partials, nullptr, epilogue));
  return candidate;
}

Formula produce(Planner& p, const Sweep& sweep, DType dtype, const Term& result, bool by_element) {
  const auto converted = [=](Code& code, const Element& element) {
    return code.convert(result(code, element), working_type(dtype));
  };
  const Job job(sweep, converted, by_element);
  std::vector<Expr> operands = job.operands;
  operands.push_back(job.x);
  const auto emit = [job](Planner& planner, const Epilogue& epilogue) {
    const Division division(planner, job);
    planner.emit(epilogue.info, {{division.name(), [&] { return kernels_for(planner, job, division, epilogue); }}});
  };
  return p.produce(by_element ? job.x->shape : job.kept, dtype, job.x->order, operands, emit);
}

Scalar integer(DType dtype, int64_t bits) {
  return {fmt::format("{}({:#x}ull)", type_name(dtype), static_cast<uint64_t>(bits)), dtype};
}

}  // namespace

Fold sum_of(DType dtype, Term term) { return {"Sum", literal(0, dtype), std::move(term)}; }
Fold largest_of(DType dtype) { return {"Largest", lowest(dtype)}; }

Scalar lowest(DType dtype) { return is_float(dtype) ? literal(-INFINITY, dtype) : integer(dtype, lowest_of(dtype)); }
Scalar highest(DType dtype) { return is_float(dtype) ? literal(INFINITY, dtype) : integer(dtype, highest_of(dtype)); }

std::string are_alike(const Scalar& a, const Scalar& b) {
  return fmt::format("({0} == {1} || ({0} != {0} && {1} != {1}))", a.text, b.text);
}

int64_t Sweep::length() const {
  int64_t count = 1;
  for (const int64_t axis : axes) count = checked_mul(count, x->shape[axis]);
  return count;
}

Formula for_each_line(Planner& p, const Sweep& sweep, const Shape& shape, DType dtype, const Term& result) {
  return reshaped(share(produce(p, sweep, dtype, result, false)), shape).value();
}

Formula for_each_element(Planner& p, const Sweep& sweep, DType dtype, const Term& result) {
  return produce(p, sweep, dtype, result, true);
}

Ints axes_between(size_t first, size_t end) {
  const Ints all = row_major(end);
  return {all.begin() + static_cast<ptrdiff_t>(first), all.end()};
}

}  // namespace strop::cuda
