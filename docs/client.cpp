// A client of `tidaltrack serve`, for a room with the views "a" and "b". protocol.md has the rules that it follows.
//
//     g++ -std=c++17 client.cpp -lzmq    # Debian: libzmq3-dev and nlohmann-json3-dev
//     ./a.out ipc:///run/tidaltrack IDENTITY ROWS COLUMNS
//
// IDENTITY is the treatment's `identity`, as JSON. In place of an imager, it reads each pair of raw frames from
// standard input, and in place of switching a beam, it prints "beam on" and "beam off".

#include <chrono>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <unistd.h>
#include <zmq.h>
using nlohmann::json;
using namespace std::chrono;

int64_t now_ns() { return duration_cast<nanoseconds>(system_clock::now().time_since_epoch()).count(); }

bool permits(const json& m, const json& ours) try {
    const json& theirs = m.at("identity");
    for (auto key : {"patient_id", "target", "plan_uid"})
        if (theirs.at(key) != ours.at(key)) return false;
    auto off = [&](const char* key) { return theirs.at(json::json_pointer(key)).get<double>() - ours.at(json::json_pointer(key)).get<double>(); };
    return m.at("type") == "decision" && m.at("version") == 1
        && m.at("sent_ns").get<int64_t>() <= now_ns() + 20'000'000 && now_ns() < m.at("expires_ns").get<int64_t>()
        && std::hypot(off("/isocentre_mm/0"), off("/isocentre_mm/1"), off("/isocentre_mm/2")) <= 0.2
        && std::abs(std::remainder(off("/couch_deg"), 360)) <= 0.5
        && m.at("decision").at("gate") == true;
} catch (const json::exception&) { return false; }

int main(int argc, char** argv) {
    if (argc != 5) return 2;
    const std::string address = argv[1];
    const json treatment = json::parse(argv[2]);
    const int rows = std::stoi(argv[3]), columns = std::stoi(argv[4]), yes = 1;
    void* context = zmq_ctx_new();
    void *input = zmq_socket(context, ZMQ_PUSH), *decisions = zmq_socket(context, ZMQ_SUB);
    zmq_setsockopt(input, ZMQ_IMMEDIATE, &yes, sizeof yes);
    zmq_setsockopt(decisions, ZMQ_SUBSCRIBE, "", 0);
    zmq_connect(input, (address + "/input").c_str());
    zmq_connect(decisions, (address + "/decisions").c_str());

    const size_t frame_bytes = size_t(2) * rows * columns;
    std::string pair(2 * frame_bytes, '\0');
    size_t filled = 0;
    json latest;
    steady_clock::time_point heard;
    for (bool beam_on = false;;) {
        zmq_pollitem_t ready[] = {{decisions, 0, ZMQ_POLLIN, 0}, {nullptr, STDIN_FILENO, ZMQ_POLLIN, 0}};
        zmq_poll(ready, 2, 10);
        if (ready[1].revents) {
            const ssize_t got = read(STDIN_FILENO, &pair[filled], pair.size() - filled);
            if (got <= 0) break;
            filled += got;
        }
        if (filled == pair.size()) {
            json header = {{"type", "frame"}, {"version", 1}, {"rows", rows}, {"columns", columns}};
            header["time_ns"] = now_ns();  // a real imager gives the middle of the exposure
            for (int view : {0, 1}) {
                header["view"] = view ? "b" : "a";
                const std::string message = header.dump() + '\n' + pair.substr(view * frame_bytes, frame_bytes);
                zmq_send(input, message.data(), message.size(), ZMQ_DONTWAIT);
            }
            filled = 0;
        }
        zmq_msg_t message;
        for (zmq_msg_init(&message); zmq_msg_recv(&message, decisions, ZMQ_DONTWAIT) >= 0;) {
            const char* text = static_cast<const char*>(zmq_msg_data(&message));
            latest = json::parse(text, text + zmq_msg_size(&message), nullptr, false);
            heard = steady_clock::now();
        }
        zmq_msg_close(&message);
        const bool permitted = steady_clock::now() - heard < 150ms && permits(latest, treatment);
        if (permitted != beam_on) std::cout << ((beam_on = permitted) ? "beam on" : "beam off") << std::endl;
    }
    std::cout << "beam off" << std::endl;
}
