#include "registry/policy.hpp"

#include "fuzz/target.hpp"

namespace opdock::fuzz {
namespace {

class PolicyTarget : public Target {
 public:
  PolicyTarget() : Target("policy.toml", {"reference", "simd"}) {}

  std::vector<std::string> seeds() override {
    return {
        "\xef\xbb\xbf[plugins]\r\ndisable = ['Cuda']\r\n",
        R"(plugins.paths = ['mine', "/a/../b\u00e9.so"])",
        R"([dispatch]
           prefer = ['simd', ' absent']
           fallback = 'warn'
           reorder = 'error'
           threads = 2)",
        "memory.cache_megabytes = 0x10  # a.b.c\nmemory.limit_megabytes = 1_000\n",
        R"(planner = {replay = true, disable = ['''fuse''', """choose_layouts"""]})",
        R"([[rule]]
           op = 'conv'
           dtype = 'float32'
           layout = 'nchw'
           device = 'cpu'
           shape = '1x3x*x4'
           min_elements = 8
           backend = 'reference'
           use_layout = 'nChw8c')",
        R"(plugins = {require = ['simd'], options = {absent = {a = 1, b = [0.5, 2], c = 'x'}}}
           dispatch.avoid = ['simd/wino*', 'reference']
           [[rule]]
           op = ['c*v', 'relu']
           model = 'Net'
           block = ['*']
           label = '*'
           backend = 'simd'
           optional = true)",
        R"(rule = [{op = 'relu', shape = [1, -1, 4, 4], backend = 'reference', kernel = 'loop'},
                   {layout = 'plain', backend = 'reference', use_layout = 'ABcd2b2a'}])",
    };
  }

 private:
  static Value forward(const Block& /*self*/, const Value& arguments) {
    const Tensor x = arguments[0].tensor();
    return sum(relu(conv(x, arguments[1].tensor())) + x, 1);
  }

  void use(const std::string& path) override {
    // A runtime would load whatever libraries the fuzzer names, so those files are only read.
    if (!registry::read_policy(registry::PolicySource::of(path.c_str(), nullptr)).paths.empty())
      return;
    runtime_.configure(path);
    const Block block = Block::define("Net", forward);
    for (const bool hybridized : {false, true}) {
      block.hybridize(hybridized);
      Tensor y;
      // A rule may ask for what cannot be done, which is an error of any code.
      try {
        y = block(x_, w_).tensor();
      } catch (const Error&) {
        continue;
      }
      expect(static_cast<bool>(test::close(y, expected_, 1e-5)), "no policy changes a result");
    }
  }

  Tensor x_ = test::random({1, 3, 4, 4}, 1);
  Tensor w_ = test::random({3, 3, 1, 1}, 2);
  Tensor expected_ = Block::define("Net", forward)(x_, w_).tensor();
};

}  // namespace

std::unique_ptr<Target> make_policy_target() { return std::make_unique<PolicyTarget>(); }

}  // namespace opdock::fuzz
