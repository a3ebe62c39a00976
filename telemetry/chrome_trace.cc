#include "telemetry/chrome_trace.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "telemetry/trace_part.h"

namespace lockstep::telemetry {
namespace {

using Packed = v1::TracePart::Span;

std::string JsonString(std::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

std::string Microseconds(int64_t nanoseconds) {
  return absl::StrCat(nanoseconds / 1000, ".", absl::Dec(nanoseconds % 1000, absl::kZeroPad3));
}

std::string_view UnitOf(Activity activity) {
  if (activity == Activity::kTransfer) return "bytes";
  return activity == Activity::kStep || activity == Activity::kLoad ? "samples" : "flops";
}

class Writer {
 public:
  explicit Writer(std::span<const v1::TracePart> parts) {
    for (const v1::TracePart& part : parts) {
      for (const Packed& span : part.spans()) {
        origin_ = std::min(origin_, span.begin());
        ends_[span.sends()] |= 1;
        ends_[span.receives()] |= 2;
      }
    }
    ends_[0] = 0;
  }

  void AddProcess(const v1::TracePart& part, int pid) {
    Describe("process", absl::StrCat("\"pid\":", pid), part.process(), pid);
    std::vector<std::string> texts;
    for (const std::string& text : part.texts()) texts.push_back(JsonString(text));
    using Track = std::tuple<bool, std::string_view, int>;
    const auto track_of = [&](const Packed& span) {
      return Track(part.texts(span.track()) != "steps", part.texts(span.track()), span.lane());
    };
    std::map<Track, std::string> places;
    for (const Packed& span : part.spans()) places[track_of(span)];
    int index = 0;
    for (auto& [track, place] : places) {
      // Perfetto wants thread ids to differ between processes too.
      place = absl::StrCat("\"pid\":", pid, ",\"tid\":", ++threads_ + 10'000);
      const auto& [numbered, name, lane] = track;
      Describe("thread", place, numbered ? absl::StrCat(name, " ", lane) : std::string(name),
               index++);
    }
    for (const Packed& span : part.spans()) AddSpan(span, places[track_of(span)], texts);
  }

  std::string Finish() && {
    return absl::StrCat(std::string_view(text_).substr(0, text_.size() - 1), "\n]}\n");
  }

 private:
  void Describe(std::string_view kind, std::string_view place, std::string_view name, int index) {
    absl::StrAppend(&text_, "\n{\"ph\":\"M\",", place, ",\"name\":\"", kind,
                    R"(_name","args":{"name":)", JsonString(name), "}},\n{\"ph\":\"M\",", place,
                    R"(,"name":")", kind, R"(_sort_index","args":{"sort_index":)", index, "}},");
  }

  void AddSpan(const Packed& span, std::string_view place, std::span<const std::string> texts) {
    const int64_t begin = span.begin() - origin_;
    absl::StrAppend(&text_, "\n{\"ph\":\"X\",", place, ",\"name\":", texts[span.name()],
                    R"(,"cat":")", NameOf(ActivityOf(span)), R"(","ts":)", Microseconds(begin),
                    ",\"dur\":", Microseconds(span.duration()), R"(,"args":{"step":)",
                    span.step() + 1);
    if (texts[span.layer()] != "\"\"") absl::StrAppend(&text_, ",\"layer\":", texts[span.layer()]);
    if (span.amount() > 0) {
      absl::StrAppend(&text_, ",\"", UnitOf(ActivityOf(span)), "\":", span.amount());
    }
    text_ += "}},";
    // Just within the span, so that no viewer takes its neighbour for it.
    const int64_t margin = std::min<int64_t>(100, span.duration() / 2);
    AddArrowEnd(R"("s")", span.sends(), place, begin + margin);
    AddArrowEnd(R"("f","bp":"e")", span.receives(), place, begin + span.duration() - margin);
  }

  void AddArrowEnd(std::string_view phase, uint64_t id, std::string_view place, int64_t time) {
    if (ends_[id] != 3) return;
    absl::StrAppend(&text_, "\n{\"ph\":", phase, ",", place,
                    R"(,"name":"transfer","cat":"transfer","id":)", id,
                    ",\"ts\":", Microseconds(time), "},");
  }

  int64_t origin_ = std::numeric_limits<int64_t>::max();
  // By arrow: 1 if its start is in the trace, and 2 more if its end is.
  std::unordered_map<uint64_t, int> ends_;
  int threads_ = 0;
  std::string text_ = R"({"displayTimeUnit":"ms","traceEvents":[)";
};

}  // namespace

std::string ChromeTrace(std::span<const v1::TracePart> parts) {
  Writer writer(parts);
  int pid = 0;
  for (const v1::TracePart& part : parts) writer.AddProcess(part, ++pid);
  return std::move(writer).Finish();
}

}  // namespace lockstep::telemetry
