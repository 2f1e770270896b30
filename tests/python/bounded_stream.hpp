// Stands in for hls_stream.h: FIFOs of limited depth between processes that run as threads. The
// program exits with status 3 when every process waits.
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace hls
{

static std::mutex mutex;
static std::condition_variable changed;
static size_t running, waiting;

static void wake_all()
{
    waiting = 0;
    changed.notify_all();
}

static void wait_until(std::unique_lock<std::mutex> &lock, const std::function<bool()> &is_ready)
{
    for (; !is_ready(); changed.wait(lock))
        if (++waiting >= running)
            std::_Exit(3);
    wake_all();
}

static void run_together(const std::vector<std::function<void()>> &processes)
{
    std::vector<std::thread> threads;
    running = processes.size();
    for (const auto &process : processes)
        threads.emplace_back([&process] {
            process();
            std::lock_guard<std::mutex> lock(mutex);
            running--;
            wake_all();
        });
    for (auto &thread : threads)
        thread.join();
}

template <class T> struct stream {
    std::deque<T> packets;
    size_t depth = -1;

    stream(const char * = "")
    {
    }
    void limit(size_t stated)
    {
        depth = std::getenv("SHALLOW") ? 2 : stated;
    }
    void write(const T &packet)
    {
        std::unique_lock<std::mutex> lock(mutex);
        wait_until(lock, [&] { return packets.size() < depth; });
        packets.push_back(packet);
    }
    T read()
    {
        std::unique_lock<std::mutex> lock(mutex);
        wait_until(lock, [&] { return !packets.empty(); });
        const T packet = packets.front();
        packets.pop_front();
        return packet;
    }
};

} // namespace hls
