// Moves numbers into and out of a simulated design. Synthesis never sees this file.
#ifndef NNET_SIMULATION_H_
#define NNET_SIMULATION_H_

#include <cmath>

namespace nnet
{

// The vendors' own conversions misbehave on numbers that are huge, tiny or not finite. So x first
// becomes a number that rounds and overflows as it does, and that a slightly wider type holds.
template <class T> T from_double(double x)
{
    const int integer = NNET_INTEGER_BITS(T), fraction = T::width - integer;
    const double beyond = std::ldexp(1.0, integer + 1), size = std::fabs(x);
    if (std::isnan(x))
        x = 0;
    else if (size >= beyond)
        x = std::copysign(beyond + (std::isinf(x) ? 0 : std::fmod(size, beyond)), x);
    const double halves = std::floor(std::ldexp(std::fabs(x), fraction + 1));
    const bool is_inexact = std::ldexp(halves, -fraction - 1) != std::fabs(x);
    x = std::copysign(std::ldexp(2 * halves + is_inexact, -fraction - 2), x);
    return cast<T>(NNET_FIXED(T::width + 6, integer + 4)(x));
}

template <class T> bool load(const long double *values, T *weights, int count)
{
    typedef NNET_FIXED(T::width + 2, NNET_INTEGER_BITS(T) + 2) exact_t;
    for (int i = 0; i < count; i++) {
        const double high = (double)values[i];
        weights[i] = exact_t(exact_t(high) + exact_t((double)(values[i] - high)));
    }
    return true;
}

template <class number_T, class T> void feed(const number_T *numbers, T *port, int count)
{
    for (int i = 0; i < count; i++)
        port[i] = from_double<T>(numbers[i]);
}

template <class number_T, class T> void collect(const T *port, number_T *numbers, int count)
{
    for (int i = 0; i < count; i++)
        numbers[i] = (number_T)port[i].to_double();
}

template <class number_T, class packet_T>
void feed(const number_T *numbers, NNET_STREAM<packet_T> &port, int count)
{
    for (int i = 0; i < count; i += packet_T::size) {
        packet_T packet;
        feed(numbers + i, packet.data, packet_T::size);
        port.write(packet);
    }
}

template <class number_T, class packet_T>
void collect(NNET_STREAM<packet_T> &port, number_T *numbers, int count)
{
    for (int i = 0; i < count; i += packet_T::size) {
        const packet_T packet = port.read();
        collect(packet.data, numbers + i, packet_T::size);
    }
}

} // namespace nnet

#endif
