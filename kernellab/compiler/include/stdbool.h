#pragma once
// bool is built into C++.
