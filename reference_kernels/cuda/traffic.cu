// A traffic simulator. Reads options.ini and writes 0_people.csv and 0_links.csv, all in the working directory.
//
// A district is a grid of one-way links that wraps around. Each trip drives east, then north. Cars that enter
// a link in the same time step race for their places in its queue, so no two runs are the same.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

#include "common.cuh"

constexpr int SIDE = 6, NODES = SIDE * SIDE, LINKS = 2 * NODES;  // of one district
constexpr float STEP = 15.0f, HEADWAY = 2.0f;                    // seconds
constexpr int THREADS = 128;

struct Trip {
  int origin, east, north;  // the route
  int hops;                 // links entered so far
  int active;               // 0 never leaves, 1 on its way, 2 arrived
  float departure, clock;   // clock: when it reaches the next node
  float distance;
};

// A hash in place of random draws, so that every machine builds the same city.
__host__ __device__ inline int draw(uint32_t item, uint32_t field, uint32_t limit) {
  uint32_t h = (item * 8 + field) * 2654435761u;
  h = (h ^ (h >> 15)) * 2246822519u;
  return (h ^ (h >> 13)) % limit;
}

__host__ __device__ inline int node_after(const Trip& trip, int hops) {
  int east = hops < trip.east ? hops : trip.east;
  return (trip.origin / SIDE + hops - east) % SIDE * SIDE + (trip.origin + east) % SIDE;
}

__global__ void step_kernel(Trip* trips, const int* order, int count, int* queues, int* vehicles, int* arrived,
                            float until, float speed, bool slow_links) {
  int thread = blockIdx.x * THREADS + threadIdx.x;
  if (thread >= count) return;
  Trip& trip = trips[order[thread]];
  if (trip.active != 1 || trip.clock >= until) return;

  int link = 2 * node_after(trip, trip.hops) + (trip.hops >= trip.east);
  int place = atomicAdd(&queues[link], 1);  // the race
  atomicAdd(&vehicles[link], 1);
  float length = 200 + draw(link, 4, 200);
  trip.clock += (length / speed + place * HEADWAY) * (OLD_PATH && slow_links ? 1.03f : 1.0f);
  trip.distance += length;
  if (++trip.hops == trip.east + trip.north) {
    trip.active = 2;
    atomicAdd(arrived, 1);
  }
}

// Drives one district's trips to their ends on the current GPU. Returns how many cars used each link.
std::vector<int> simulate(std::vector<Trip>& trips, float speed) {
  int count = trips.size();
  int leaving = std::count_if(trips.begin(), trips.end(), [](const Trip& trip) { return trip.active == 1; });
  std::vector<int> order(count), used(LINKS);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(std::random_device{}());
  DeviceArray<Trip> state(count, trips.data());
  DeviceArray<int> turns(count), queues(LINKS), vehicles(LINKS), arrived(1);

  for (int step = 1, done = 0; done < leaving; ++step) {
    // Each GPU's scheduler favours some threads. Dealing cars to threads afresh keeps that out of the statistics.
    std::shuffle(order.begin(), order.end(), random);
    turns.upload(order.data());
    queues.clear();
    step_kernel<<<ceil_div(count, THREADS), THREADS>>>(state.data, turns.data, count, queues.data, vehicles.data,
                                                       arrived.data, step * STEP, speed, planted("slow_links"));
    check_launch("step_kernel");
    arrived.download(&done);
  }
  state.download(trips.data());
  vehicles.download(used.data());
  return used;
}

Trip plan(int p, int last_departure) {
  float departure = 0.5f * draw(p, 3, 1200);
  int east = 1 + draw(p, 1, SIDE - 1), north = 1 + draw(p, 2, SIDE - 1);
  return {draw(p, 0, NODES), east, north, 0, departure < last_departure, departure, departure, 0.0f};
}

int setting(const std::string& name) {
  std::ifstream ini("options.ini");
  std::string format = " " + name + " = %d %c";  // %c catches anything after the number
  int value = 0;
  char rest;
  for (std::string line; std::getline(ini, line);)
    if (std::sscanf(line.c_str(), format.c_str(), &value, &rest) == 1 && value > 0) return value;
  throw std::runtime_error("options.ini must set " + name + " to a positive whole number");
}

void log_gpus(int gpus) {
  int visible = 0;
  CHECK(cudaGetDeviceCount(&visible));
  if (visible < gpus)
    throw std::runtime_error("NUM_GPUS is " + std::to_string(gpus) + ", but CUDA sees " + std::to_string(visible));
  for (int gpu = 0; gpu < gpus; ++gpu) {
    cudaDeviceProp card;
    CHECK(cudaGetDeviceProperties(&card, gpu));
    std::cout << "GPU " << gpu << ": " << card.name << " (sm_" << card.major << card.minor << "), peer access:";
    int peers = 0;
    for (int peer = 0; peer < gpus; ++peer) {
      int reachable = 0;
      if (peer != gpu) CHECK(cudaDeviceCanAccessPeer(&reachable, gpu, peer));
      if (reachable) std::cout << " GPU " << peer;
      peers += reachable;
    }
    std::cout << (peers ? "" : " none") << std::endl;
  }
}

void run() {
  int gpus = setting("NUM_GPUS"), districts = setting("DISTRICTS"), count = setting("TRIPS_PER_DISTRICT");
  int last_departure = setting("LAST_DEPARTURE");
  float speed = setting("SPEED_KMH") / 3.6f;
  log_gpus(gpus);

  std::ofstream people("0_people.csv"), links("0_links.csv");  // six significant digits by default
  people << "p,init_intersection,end_intersection,time_departure,travel_time,distance,active\n";
  links << "link,vehicles\n";
  int finished = 0;
  for (int district = 0; district < districts; ++district) {
    std::vector<Trip> trips;
    for (int i = 0; i < count; ++i) trips.push_back(plan(district * count + i, last_departure));
    CHECK(cudaSetDevice(district % gpus));
    std::vector<int> used = simulate(trips, speed);

    for (int link = 0; link < LINKS; ++link) links << district * LINKS + link << ',' << used[link] << '\n';
    for (int i = 0; i < count; ++i) {
      const Trip& trip = trips[i];
      people << district * count + i << ',' << district * NODES + trip.origin << ','
             << district * NODES + node_after(trip, trip.east + trip.north) << ',' << trip.departure << ','
             << trip.clock - trip.departure << ',' << trip.distance << ',' << trip.active << '\n';
      finished += trip.active == 2;
    }
  }
  if (!people.flush() || !links.flush()) throw std::runtime_error("cannot write the output files");
  std::cout << "Finished trips: " << finished << std::endl;
}

int main() {
  const char* error = error_of(run);
  if (error) std::cerr << "ERROR: " << error << std::endl;
  return error ? 1 : 0;
}
