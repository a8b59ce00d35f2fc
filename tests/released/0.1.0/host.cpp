// Does what host.c does, through the C++ wrapper.

#include <cstdio>
#include <fstream>
#include <iterator>
#include <tenon/tenon.hpp>

int main(int, char **arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  const std::string stored(std::istreambuf_iterator<char>(file), {});
  const tenon::Client client = tenon::Plugin::open().client({{"fallback", std::string("deny")}});
  try {
    client.compile("not a program", client.devices().at(0));
    return 1;
  } catch (const tenon::Error &error) {
    if (error.code() != PJRT_Error_Code_INVALID_ARGUMENT || client.all_devices().empty()) return 1;
  }
  const tenon::Executable model = client.deserialize(client.deserialize(stored).serialize());
  const tenon::Buffer x = client.devices().at(0).upload<float>({3, 1, 4, 2}, {4});
  const std::vector<float> y = model.run({&x}).at(0).to_vector<float>();
  std::printf("%.2f %.2f %.2f %.2f\n", y.at(0), y.at(1), y.at(2), y.at(3));
}
