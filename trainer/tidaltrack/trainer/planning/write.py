"""Write a `Patient` as a planning system exports one: CT phases, structure sets and a plan."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.output import whole_folder
from tidaltrack.trainer.planning.contours import enclosed
from tidaltrack.trainer.planning.patient import ROOM_AXES, BeamDose, Patient, Phase, Volume

_INTERCEPT_HU = -1024
_FINE = 4  # outlines are traced on pixels this many times finer than the CT's
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def write_planning_set(patient: Patient, folder: Path) -> None:
    """`load_patient` reads it back with whole HU, and the target's own centroid and volume. The couch must be at 0°."""
    (position,) = (name for name, axes in ROOM_AXES.items() if np.allclose(axes, patient.room_axes))
    with whole_folder(folder) as draft:
        study = _Study(draft, patient.identity.patient_id)
        for index, phase in enumerate(patient.phases):
            images = _write_phase(study, phase, index + 1, position, patient.planned_breath)
            if phase.target:
                structures = _write_structures(study, patient.identity.target, phase.target, images)
                if index == patient.planned_phase:
                    _write_plan(study, patient, position, structures)


@dataclass(frozen=True)
class _Study:
    folder: Path
    patient_id: str
    study_uid: str = field(default_factory=uid.generate_uid)
    frame_uid: str = field(default_factory=uid.generate_uid)

    def new(self, modality: str, sop_class: str, **elements: object) -> Dataset:
        dataset = _item(
            SpecificCharacterSet="ISO_IR 192",
            SOPClassUID=sop_class,
            SOPInstanceUID=uid.generate_uid(),
            Modality=modality,
            Manufacturer="tidaltrack",
            PatientName="",
            PatientID=self.patient_id,
            StudyInstanceUID=self.study_uid,
            SeriesInstanceUID=uid.generate_uid(),
            FrameOfReferenceUID=self.frame_uid,
        )
        dataset.update(_item(**elements))
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        return dataset

    def save(self, dataset: Dataset, name: str) -> None:
        dataset.save_as(self.folder / f"{name}.dcm", enforce_file_format=True)


def _write_phase(study: _Study, phase: Phase, series_number: int, position: str, breath: str) -> list[Dataset]:
    """Returns the images without their pixels."""
    hu, series_uid, images = phase.hu, uid.generate_uid(), []
    for index, values in enumerate(hu.values):
        image = study.new(
            "CT",
            uid.CTImageStorage,
            ImageType=["DERIVED", "SECONDARY", "AXIAL"],
            SeriesInstanceUID=series_uid,
            SeriesNumber=series_number,
            SeriesDescription=f"Chest, {breath}" if phase.percent is None else f"Chest, {round(phase.percent, 2):g}%",
            InstanceNumber=index + 1,
            PatientPosition=position,
            ImagePositionPatient=_decimals(hu.origin_mm + hu.spacing_mm * (0, 0, index)),
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=_decimals(hu.spacing_mm[1::-1]),
            SliceThickness=_decimals(hu.spacing_mm[2])[0],
            RescaleIntercept=_INTERCEPT_HU,
            RescaleSlope=1,
        )
        stored = np.clip(values - _INTERCEPT_HU, 0, 65535).round().astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        study.save(image, f"CT.{series_number:02}.{index + 1:03}")
        del image.PixelData
        images.append(image)
    return images


def _write_structures(study: _Study, name: str, target: Volume, images: list[Dataset]) -> Dataset:
    levels_mm = np.array([image.ImagePositionPatient[2] for image in images], float)
    contours = []
    for index, shares in enumerate(target.values):
        level = int(np.abs(levels_mm - target.origin_mm[2] - index * target.spacing_mm[2]).argmin())
        for ring in _outlines_px(shares):
            ring_mm = np.c_[target.origin_mm[:2] + ring * target.spacing_mm[:2], np.full(len(ring), levels_mm[level])]
            contours.append(
                _item(
                    ContourImageSequence=[_reference(images[level])],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(ring),
                    ContourData=_decimals(ring_mm),
                )
            )
    series = _item(SeriesInstanceUID=images[0].SeriesInstanceUID, ContourImageSequence=list(map(_reference, images)))
    referenced = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=study.study_uid,
        RTReferencedSeriesSequence=[series],
    )
    frame = _item(FrameOfReferenceUID=study.frame_uid, RTReferencedStudySequence=[referenced])
    structures = study.new(
        "RTSTRUCT",
        uid.RTStructureSetStorage,
        StructureSetLabel=f"Series {images[0].SeriesNumber}",
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[_item(ROINumber=1, ROIName=name, ReferencedFrameOfReferenceUID=study.frame_uid)],
        ROIContourSequence=[_item(ReferencedROINumber=1, ContourSequence=contours)],
        RTROIObservationsSequence=[_item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType="GTV")],
    )
    study.save(structures, f"RS.{int(images[0].SeriesNumber):02}")
    return structures


def _outlines_px(shares: NDArray[np.float32]) -> list[Floats]:
    """(x, y) rings with the area and the centroid of one slice's shares."""
    if shares.sum() < 1e-3:
        return []
    fine = cv2.resize(np.pad(shares, 1), None, fx=_FINE, fy=_FINE, interpolation=cv2.INTER_LINEAR)
    traced, _ = cv2.findContours((fine > fine.max() / 2).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [ring[:, 0].astype(float) for ring in traced if len(ring) >= 3]
    area = enclosed(rings)
    centre_px = Volume(shares[None], np.zeros(3), np.ones(3)).centroid_mm()[:2]
    return [centre_px + (ring - area.centroid.coords[0]) * np.sqrt(shares.sum() / area.area) for ring in rings]


def _write_plan(study: _Study, patient: Patient, position: str, structures: Dataset) -> None:
    numbered = list(enumerate(patient.beams or [BeamDose("")], 1))
    metersets = [
        _item(ReferencedBeamNumber=number, BeamMeterset=_decimals(sum(each.monitor_units for each in beam.segments)))
        for number, beam in numbered
    ]
    plan = study.new(
        "RTPLAN",
        uid.RTPlanStorage,
        SOPInstanceUID=patient.identity.plan_uid or uid.generate_uid(),
        RTPlanLabel=patient.identity.plan,
        RTPlanGeometry="PATIENT",
        PatientSetupSequence=[_item(PatientSetupNumber=1, PatientPosition=position)],
        BeamSequence=[_beam(number, beam, patient.isocentre_mm) for number, beam in numbered],
        FractionGroupSequence=[_item(FractionGroupNumber=1, ReferencedBeamSequence=metersets)],
        ReferencedStructureSetSequence=[_reference(structures)],
    )
    study.save(plan, "RP")


def _beam(number: int, beam: BeamDose, isocentre_mm: Floats) -> Dataset:
    points, weight = [_item(PatientSupportAngle=0, IsocenterPosition=_decimals(isocentre_mm))], 0.0
    for each in beam.segments:
        start = _item(
            CumulativeMetersetWeight=_decimals(weight),
            DoseRateSet=_decimals(np.nan_to_num(each.mu_per_min)),
            GantryAngle=_decimals(each.gantry_deg % 360),
            GantryRotationDirection="NONE" if not each.turn_deg else "CW" if each.turn_deg > 0 else "CC",
        )
        points[-1].update(start)
        weight, end_deg = weight + each.monitor_units, (each.gantry_deg + each.turn_deg) % 360
        points.append(_item(CumulativeMetersetWeight=_decimals(weight), GantryAngle=_decimals(end_deg)))
    for index, point in enumerate(points):
        point.ControlPointIndex = index
    return _item(BeamNumber=number, BeamName=beam.name, TreatmentDeliveryType="TREATMENT", ControlPointSequence=points)


def _item(**elements: object) -> Dataset:
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def _reference(dataset: Dataset) -> Dataset:
    return _item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID)


def _decimals(values: ArrayLike) -> list[str]:
    """Short enough for DICOM's sixteen characters."""
    return [f"{value:.8g}" for value in np.ravel(values)]
