// What the stand-ins for the libraries that compute have in common. Their headers are not
// installed, so handles are pointers here and enums are ints. A status of zero is success.

#ifndef SPILLWAY_REHEARSAL_LIBRARIES_HANDLES_H_
#define SPILLWAY_REHEARSAL_LIBRARIES_HANDLES_H_

namespace spillway::rehearsal {

inline constexpr int kSuccess = 0;

// For an object that contains nothing, whose handle only has to be other than null.
template <typename Handle>
int GiveEmptyHandle(Handle* handle) {
  static char nothing = 0;
  *handle = reinterpret_cast<Handle>(&nothing);
  return kSuccess;
}

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_LIBRARIES_HANDLES_H_
