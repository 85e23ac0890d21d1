// The opdock command: its arguments and exit status.
#include <CLI/CLI.hpp>

#include "cli/check/check.hpp"
#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

enum Status { kDone = 0, kFailed = 1, kBadUsage = 2 };

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", OPDOCK_VERSION);
    app_.require_subcommand(1);
    add("plugins", "List the plugins, and why any were skipped", plugins_report, print_plugins);

    add("info", "Show what a model takes, gives and holds, without running it", info_report,
        print_info)
        .add_option("MODEL", arguments_.model, "A model file")
        ->type_name("")
        ->required();

    CLI::App& run = add("run", "Run a model on .npy and .wav files", run_report, print_run);
    add_model(run);
    add_pairs(run, "--input", "NAME=FILE", arguments_.inputs, "A .npy or .wav file for each input");
    run.add_option("--time-axis", arguments_.time_axis,
                   "Of the inputs that get sounds (default: the last open one)")
        ->type_name("A");
    add_rate(run);
    add_output_dir(run);

    add_stream();

    CLI::App& explain = add("explain", "Show how each operator of a model would run, and why",
                            explain_report, print_explain);
    add_model(explain);
    add_made_up_inputs(explain);
    explain.add_flag_callback(
        "--all", [this] { other_print_ = print_whole_explanation; },
        "After the summary, show every operator and why it runs as it does");
    add_file(explain, "--graph", "FILE.dot", arguments_.graph,
             "Also draw the plan; a .svg, .png or .pdf needs Graphviz");

    CLI::App& tune =
        add("tune", "Write a policy that runs a model faster", tune_report, print_tune);
    add_model(tune);
    add_made_up_inputs(tune);
    tune.add_option("--output", arguments_.output, "Where to write the policy")
        ->type_name("POLICY.toml")
        ->required();
    tune.add_option("--seconds", arguments_.budget, "How long to search for (default: 60)")
        ->type_name("S");

    CLI::App& bench =
        add("bench", "Time a model, and show where the time goes", bench_report, print_bench);
    add_model(bench);
    add_made_up_inputs(bench);
    bench.add_flag_callback(
        "--by-node", [this] { other_print_ = print_bench_by_node; },
        "Group the profile by the model's nodes, not by operator");
    bench.add_option("--seconds", arguments_.seconds, "How long to time calls for (default: 1)")
        ->type_name("S");
    add_file(bench, "--trace", "FILE.json", arguments_.trace,
             "Also write the profile as a Chrome trace");

    add_check();
    add_policy();
  }

  Status execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      const Value report = make_report();
      (json_ ? print_json : other_print_ != nullptr ? other_print_ : print_)(report);
      if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
        return complain(kFailed, "cannot write to standard output");
      }
      const Value* passed = report.find("passed");
      return passed == nullptr || passed->flag() ? kDone : kFailed;
    } catch (const CLI::Success& request) {  // --help or --version
      app_.exit(request);
      return kDone;
    } catch (const CLI::ParseError& error) {
      const std::vector<std::string> unknown = app_.remaining(true);
      return complain(
          kBadUsage, unknown.empty() ? error.what() : text("unknown argument \"", unknown[0], '"'));
    } catch (const UsageError& error) {
      return complain(kBadUsage, error.what());
    } catch (const std::bad_alloc&) {
      return complain(kFailed, "out of memory");
    } catch (const std::exception& error) {
      return complain(kFailed, error.what());
    }
  }

 private:
  using Report = Value (*)(const Runtime& runtime, const Arguments& arguments);
  using Print = void (*)(const Value& report);

  CLI::App& add(const char* name, const char* summary, Report report, Print print) {
    CLI::App& command = add_to(app_, name, summary, report, print);
    add_policy_option(command);
    return command;
  }

  void add_policy_option(CLI::App& command) {
    command.add_option("--policy", policy_, "A policy, in place of OPDOCK_POLICY")
        ->type_name("FILE");
  }

  CLI::App& add_to(CLI::App& parent, const char* name, const char* summary, Report report,
                   Print print) {
    CLI::App& command = *parent.add_subcommand(name, summary);
    command.add_flag("--json", json_, "Print the report as JSON");
    command.callback([this, report, print] {
      report_ = report;
      print_ = print;
      arguments_.policy = policy_;
    });
    return command;
  }

  // `check` has no report function, since it must load no plugin into this process.
  Value make_report() {
    check_.policy = policy_;
    if (report_ == nullptr) return checker::report(check_);
    const auto ignore = [](void* /*state*/, const char* /*message*/) {};
    const Runtime runtime(
        {.policy_file = policy_, .warn = report_ == policy_check_report ? +ignore : print_warning});
    runtime.set_threads(arguments_.threads);
    const Context context(runtime);
    return report_(runtime, arguments_);
  }

  void add_stream() {
    CLI::App& stream =
        add("stream", "Run a model on a signal, chunk by chunk", stream_report, print_stream);
    add_model(stream);
    add_pairs(stream, "--input", "NAME=FILE", arguments_.inputs,
              "A .npy or .wav file for each input; state defaults to zeros");
    stream
        .add_option("--time-axis", arguments_.time_axes,
                    "Of the first input and the outputs, or of the one named")
        ->type_name("[NAME=]A")
        ->allow_extra_args(false)
        ->required();
    stream.add_option("--frames", arguments_.frames, "How many each push has")
        ->type_name("N")
        ->check(CLI::Range(int64_t{1}, int64_t{INT32_MAX}))
        ->required();
    add_pairs(stream, "--state", "IN=OUT", arguments_.states,
              "An input, and the output that replaces it");
    add_rate(stream);
    stream.add_flag("--prime", arguments_.primes,
                    "Start after silence, so that n frames in give n out");
    stream.add_flag("--no-real-time", arguments_.waives_real_time,
                    "Accept kernels that are not safe for real time");
    add_output_dir(stream);
  }

  void add_rate(CLI::App& command) {
    command
        .add_option("--rate", arguments_.rate,
                    "The model's sample rate; sounds are resampled to it")
        ->type_name("HZ")
        ->check(CLI::Range(1, 768'000));
  }

  void add_output_dir(CLI::App& command) {
    command
        .add_option("--output-dir", arguments_.output_dir,
                    "Where to write NAME.npy for each output")
        ->type_name("DIR")
        ->required();
  }

  void add_check() {
    CLI::App& check = add("check", "Test a plugin against reference", nullptr, checker::print);
    check.add_option("PLUGIN", check_.plugin, "A plugin's .so file")->type_name("")->required();
    check.add_option("--only", check_.only, "Run only the cases that match, as kernel/conv/*/int8")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
    check.add_option("--skip", check_.skip, "Leave out the cases that match")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
    add_pairs(check, "--set", "OWNER:NAME=VALUE", check_.settings,
              "An option of the plugin or of a block type, or an attribute of an operator");
    check.add_option("--seed", check_.seed, "Draw other data (default: 0)")->type_name("N");
    check.add_option("--timeout", check_.timeout_seconds, "When a case has hung (default: 60)")
        ->type_name("S")
        ->check(CLI::Range(0.001, 1e6));
  }

  void add_policy() {
    CLI::App& policy = *app_.add_subcommand("policy", "Check a policy, or describe its keys");
    policy.require_subcommand(1);
    CLI::App& check = add_to(policy, "check", "Say whether a policy can do what it says here",
                             policy_check_report, print_policy_check);
    add_file(check, "FILE", "", policy_, "The policy")->required();
    add_policy_option(add_to(policy, "schema", "Print a JSON Schema of policies, for editors",
                             policy_schema_report, print_json));
  }

  void add_model(CLI::App& command) {
    command.add_option("MODEL", arguments_.model, "A model file")->type_name("")->required();
    command.add_option("--threads", arguments_.threads, "In place of the policy's count")
        ->type_name("N")
        ->check(CLI::Range(1, 1024));
    command.add_option("--device", arguments_.device, "Where the inputs go (default: cpu)")
        ->type_name("D");
    add_pairs(command, "--dim", "NAME=N", arguments_.dims,
              "The size of an axis that the model names");
  }

  void add_made_up_inputs(CLI::App& command) {
    add_pairs(command, "--shape", "NAME=1x3x224x224", arguments_.shapes,
              "For each input whose shape the model leaves open");
    add_pairs(command, "--input", "NAME=FILE.npy", arguments_.inputs,
              "For an input whose values matter");
  }

  static CLI::Option* add_file(CLI::App& command, const char* option, const char* form,
                               std::string& path, const char* summary) {
    const auto check = [](const std::string& name) {
      return std::string(name.empty() ? "the file's name is empty" : "");
    };
    return command.add_option(option, path, summary)->type_name(form)->check(check);
  }

  // Each use of the option takes one pair, so the model may follow it.
  static void add_pairs(CLI::App& command, const char* option, const std::string& form,
                        std::vector<std::string>& pairs, const char* summary) {
    const auto check = [form](const std::string& pair) {
      return pair.find('=') == std::string::npos ? text('"', pair, "\" is not ", form) : "";
    };
    command.add_option(option, pairs, summary)
        ->type_name(form)
        ->check(check)
        ->allow_extra_args(false);
  }

  Status complain(Status status, const std::string& message) const {
    std::fprintf(stderr, "opdock: %s\n%s", printable(message, true).c_str(),
                 status == kBadUsage ? "See opdock --help.\n" : "");
    if (json_) print_json(Value::map({named("error", message)}));
    return status;
  }

  CLI::App app_{"Runs models on Opdock's plugins, and explains how.", "opdock"};
  Arguments arguments_;
  checker::Options check_;
  std::string policy_;
  bool json_ = false;
  Report report_ = nullptr;
  Print print_ = nullptr;
  Print other_print_ = nullptr;  // that an option asks for
};

}  // namespace
}  // namespace opdock::cli

int main(int argc, char** argv) try {
  return opdock::cli::CommandLine().execute(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "opdock: %s\n", error.what());
  return opdock::cli::kFailed;
}
